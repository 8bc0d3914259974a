"""What can be done to one child on the seat where it lives, and the carrying of it there."""

import secrets
import time

import msgspec
from msgspec import Struct

from registry import Ref
from router.errors import RouterError
from router.events import Event
from router.inbox import codec
from router.operations import agents, sessions
from router.operations.coordinating import births, glances, peers
from router.operations.coordinating.verbs import FAULTS, Answer
from router.operations.dispatching import dispatch
from router.wiring import Seat


class Place(Struct, frozen=True, tag="place"):
    wish: births.Wish

    def do(self, seat: Seat) -> Answer:
        return births.place(seat, self.wish)


class Open(Struct, frozen=True, tag="open"):
    child: births.Child
    actor: str

    def do(self, seat: Seat) -> Answer:
        return births.bear(seat, self.child, self.actor)


class Look(Struct, frozen=True, tag="look"):
    refs: tuple[Ref, ...]

    def do(self, seat: Seat) -> Answer:
        return {"sessions": glances.at(seat, self.refs)}


class Examine(Struct, frozen=True, tag="examine"):
    ref: Ref
    limit: int

    def do(self, seat: Seat) -> Answer:
        return glances.closely(seat, self.ref, self.limit)


class Say(Struct, frozen=True, tag="say"):
    ref: Ref
    text: str
    actor: str

    def do(self, seat: Seat) -> Answer:
        key = f"{self.ref.key}/message/{secrets.token_hex(6)}"
        event = Event(key=key, kind="message", ref=self.ref, actor=self.actor, at=time.time(), text=self.text)
        seat.inbox.accept([event])
        dispatch(seat)
        return {"ref": str(self.ref), "queued": True, "event": key}


class Interrupt(Struct, frozen=True, tag="interrupt"):
    ref: Ref

    def do(self, seat: Seat) -> Answer:
        return {"ref": str(self.ref), "interrupted": agents.interrupt(seat, self.ref)}


class End(Struct, frozen=True, tag="end", omit_defaults=True):
    ref: Ref
    reason: str
    by_person: bool = False

    def do(self, seat: Seat) -> Answer:
        sessions.close(seat, self.ref, self.reason, self.by_person)
        return {"ref": str(self.ref), "closed": True}


class Remove(Struct, frozen=True, tag="remove"):
    ref: Ref
    by_agent: bool

    def do(self, seat: Seat) -> Answer:
        if seat.store.get(self.ref):  # or a child that was reset on its own seat could never be forgotten
            sessions.reset(seat, self.ref, self.by_agent)
        return {"ref": str(self.ref), "deleted": True}


Errand = Place | Open | Look | Examine | Say | Interrupt | End | Remove


class _Reply(Struct, frozen=True):
    answer: Answer = {}
    error: str = ""


def carry(seat: Seat, where: str, errand: Errand) -> Answer:
    """Do it on the seat named `where`, or here if that is empty."""
    if not where:
        return errand.do(seat)
    reply = codec.decode(peers.ask(seat, where, codec.encode([errand])), _Reply)
    if reply.error:
        raise RouterError(f"on the seat {where}: {reply.error}")
    return reply.answer


def answer(seat: Seat, request: bytes) -> bytes:
    """The other end of `carry`. The asking seat has checked who may, and has had it approved."""
    try:
        (errand,) = codec.decode(request, list[Errand])
        return codec.encode(_Reply(errand.do(seat)))
    except (*FAULTS, msgspec.DecodeError) as error:
        return codec.encode(_Reply(error=str(error)))
