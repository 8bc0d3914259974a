"""The commands for one child, which run on whichever seat it lives on."""

import secrets
import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from registry import Ref
from router.app import App
from router.coordinator import children
from router.coordinator.tree import SessionTree
from router.coordinator.verbs import FAULTS, Answer
from router.errors import RouterError
from router.events import Event
from router.operations import agents, sessions
from router.operations import seats as peers
from router.operations.dispatching import dispatch
from router.storage import codec

# What can be done to one child on the seat where it lives, and the carrying of it there.


class Place(Struct, frozen=True, tag="place"):
    wish: children.Placement

    def do(self, app: App) -> Answer:
        return children.place(app, self.wish)


class Open(Struct, frozen=True, tag="open"):
    child: children.Child
    actor: str

    def do(self, app: App) -> Answer:
        return children.create(app, self.child, self.actor)


class Look(Struct, frozen=True, tag="look"):
    refs: tuple[Ref, ...]

    def do(self, app: App) -> Answer:
        return {"sessions": children.summaries(app, self.refs)}


class Examine(Struct, frozen=True, tag="examine"):
    ref: Ref
    limit: int

    def do(self, app: App) -> Answer:
        return children.details(app, self.ref, self.limit)


class Say(Struct, frozen=True, tag="say"):
    ref: Ref
    text: str
    actor: str

    def do(self, app: App) -> Answer:
        key = f"{self.ref.key}/message/{secrets.token_hex(6)}"
        event = Event(key=key, kind="message", ref=self.ref, actor=self.actor, at=time.time(), text=self.text)
        app.inbox.accept([event])
        dispatch(app)
        return {"ref": str(self.ref), "queued": True, "event": key}


class Interrupt(Struct, frozen=True, tag="interrupt"):
    ref: Ref

    def do(self, app: App) -> Answer:
        return {"ref": str(self.ref), "interrupted": agents.interrupt(app, self.ref)}


class End(Struct, frozen=True, tag="end", omit_defaults=True):
    ref: Ref
    reason: str
    by_person: bool = False

    def do(self, app: App) -> Answer:
        sessions.close(app, self.ref, self.reason, self.by_person)
        return {"ref": str(self.ref), "closed": True}


class Remove(Struct, frozen=True, tag="remove"):
    ref: Ref
    by_agent: bool

    def do(self, app: App) -> Answer:
        if app.store.get(self.ref):  # or a child that was reset on its own seat could never be forgotten
            sessions.reset(app, self.ref, self.by_agent)
        return {"ref": str(self.ref), "deleted": True}


RemoteCommand = Place | Open | Look | Examine | Say | Interrupt | End | Remove


class _Reply(Struct, frozen=True):
    answer: Answer = {}
    error: str = ""


def run_on(app: App, where: str, errand: RemoteCommand) -> Answer:
    """Do it on the seat named `where`, or here if that is empty."""
    if not where:
        return errand.do(app)
    reply = codec.decode(peers.ask(app, where, codec.encode([errand])), _Reply)
    if reply.error:
        raise RouterError(f"on the seat {where}: {reply.error}")
    return reply.answer


def answer(app: App, request: bytes) -> bytes:
    """The other end of `carry`. The asking seat has checked who may, and has had it approved."""
    try:
        (errand,) = codec.decode(request, list[RemoteCommand])
        return codec.encode(_Reply(errand.do(app)))
    except (*FAULTS, msgspec.DecodeError) as error:
        return codec.encode(_Reply(error=str(error)))


# How sessions stand, on whichever seats they live.

ENDED = ("closed", "deleted")


def look(app: App, refs: Sequence[Ref]) -> list[Answer]:
    """One question for each seat. One that does not answer hides no other's sessions."""
    session_tree = SessionTree(app)
    seats = {ref: session_tree.seat_of(ref) for ref in refs}
    seen: dict[Ref, Answer] = {}
    for where in set(seats.values()):
        there = tuple(ref for ref in seats if seats[ref] == where)
        seen |= zip(there, _look_on(app, where, there), strict=True)
    return [seen[ref] for ref in refs]


def _look_on(app: App, where: str, refs: tuple[Ref, ...]) -> list[Answer]:
    try:
        sessions: list[Answer] = run_on(app, where, Look(refs))["sessions"]
    except RouterError as error:
        if not where:
            raise
        sessions = [{"ref": str(ref), "state": "unreachable", "reason": str(error)} for ref in refs]
    return [session | {"seat": where} for session in sessions] if where else sessions
