"""Which seat holds which work item. A seat takes the claim before it starts an agent."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError

from registry import Record, Ref, Store, StoreError
from router.cluster.connection import NatsConnection, NatsUnavailable
from router.cluster.jetstream import NatsSession, token, values_of
from router.cluster.membership import SeatIdentity
from router.errors import ConfigError, RouterError, Wait
from router.events import Event
from router.routing.plans import OpenRecord, Plan, SetStatus
from router.storage import Inbox, KVTable, codec
from router.tmux import TmuxError

log = logging.getLogger(__name__)


# Which seat holds which work item: one key each, changed only by compare-and-set.


class Claim(Struct, frozen=True, kw_only=True):
    ref: Ref
    seat: str
    holder: str  # the seat's id, which another machine of the same name does not share
    at: float
    asked_at: float = 0  # by the forge's clock: the latest call for an agent that it has answered
    released: bool = False  # kept, or a seat that catches up would answer that call again

    def is_held_by(self, seat_id: str) -> bool:
        return self.holder == seat_id and not self.released


async def read(session: NatsSession, ref: Ref) -> Claim | None:
    return (await _read(session, ref))[0]


async def read_all(session: NatsSession, refs: Iterable[Ref]) -> dict[Ref, Claim]:
    found = [codec.decode(value, Claim) for value in await values_of(session.claims, [*map(token, refs)])]
    return {claim.ref: claim for claim in found}


def is_open(claim: Claim | None, asked_at: float) -> bool:
    """Whether a call for an agent at this time (0: one by hand) may take it."""
    return not claim or (claim.released and not 0 < asked_at <= claim.asked_at)


async def take(session: NatsSession, wanted: Claim) -> Claim:
    """The claim as it stands afterwards, whoever holds it."""
    while True:
        claim, revision = await _read(session, wanted.ref)
        if claim and not is_open(claim, wanted.asked_at):
            if claim.released or claim.holder != wanted.holder or claim.asked_at >= wanted.asked_at:
                return claim
            wanted = replace(wanted, at=claim.at)
        taken = replace(wanted, asked_at=max(wanted.asked_at, claim.asked_at if claim else 0))
        if await _swap(session, taken, revision):
            return taken


async def release(session: NatsSession, ref: Ref, holder: str | None = None) -> Claim | None:
    """The claim that was freed, if there was one. With `holder`, only if it is theirs."""
    while True:
        claim, revision = await _read(session, ref)
        if not claim or claim.released or holder not in (None, claim.holder):
            return None
        if await _swap(session, replace(claim, released=True, at=time.time()), revision):
            return claim


async def _read(session: NatsSession, ref: Ref) -> tuple[Claim | None, int]:
    try:
        entry = await session.claims.get(token(ref))
    except KeyNotFoundError as missing:
        return None, (missing.entry and missing.entry.revision) or 0  # a key deleted with NATS's own tools has one
    return codec.decode(entry.value or b"", Claim), entry.revision or 0


async def _swap(session: NatsSession, claim: Claim, revision: int) -> bool:
    """At revision 0 this is JetStream's atomic create."""
    try:
        await session.claims.update(token(claim.ref), codec.encode(claim), last=revision)
    except KeyWrongLastSequenceError:
        return False
    return True


# This seat's claims: takes one before an agent starts, and keeps the records in step with them.

NoticeSender = Callable[[str, Ref, str], None]  # a notice for the human
Mark = Literal["taken", "held", "lost"]  # taken: its record is still to be made
ASK_AGAIN_AFTER = 5.0
_NO_ROOM = "this seat has no room for another agent; the first that has will claim it"


class SeatClaims:
    def __init__(
        self,
        me: SeatIdentity,
        connection: NatsConnection,
        inbox: Inbox,
        store: Store,
        has_room: Callable[[], bool],
        tell: NoticeSender,
    ) -> None:
        self._me, self._connection, self._store, self._has_room, self._tell = me, connection, store, has_room, tell
        self._marks: KVTable[tuple[Ref, Mark]] = KVTable(inbox.db, "claims", tuple[Ref, Mark])
        self._asked_without_room: dict[Ref, float] = {}
        self._away: tuple[float, str] = (float("-inf"), "")
        self._contested: set[Ref] = set()

    def vet(self, event: Event, plan: Plan) -> None:
        """Strike from the plan what would start or revive an agent that is another seat's. Raises Wait."""
        for change in plan.changes:
            if isinstance(change, OpenRecord) and not change.owner.is_local:
                objection = self._objection(change.owner, event, needs_room=bool(event.forge))  # by hand: it waits here
            elif isinstance(change, SetStatus) and event.kind == "reopened" and change.ref == change.owner:
                objection = self._objection(change.owner, event, needs_room=False)
            else:
                continue
            if objection:
                plan.changes, plan.tells, plan.reason = [], [], objection
                return

    def adopt(self, ref: Ref) -> None:
        """Claim an item that is taken on by hand. While NATS is away, `reconcile` makes up for it."""
        try:
            claim = None if ref.is_local else self._take(ref)
        except NatsUnavailable:
            return
        if claim and not self._is_mine(claim):
            raise RouterError(f"{_held_by(claim)}; `router seats release {ref}` frees it")

    def reconcile(self, records: Iterable[Record], thorough: bool) -> None:
        """Claim what was registered here, and free what was reset. `thorough` also looks for what was released."""
        marks = dict(self._marks.values())
        for record in records:
            with suppress(StoreError):  # a damaged record holds up no other, and keeps its claim
                self._keep_in_step(record, marks.pop(record.ref, None), thorough)
        for ref, mark in marks.items():
            with suppress(StoreError):
                if mark != "taken" and not self._store.get(ref):
                    self._give_back(ref)

    def _keep_in_step(self, record: Record, mark: Mark | None, thorough: bool) -> None:
        if mark == "taken":
            self._set(record.ref, "held")
        if not record.live or record.ref.is_local:
            return
        if mark in (None, "lost") and (thorough or record.ref not in self._contested):
            self._claim_record(record.ref, mark)
        elif mark and thorough:
            self._confirm(record.ref)

    def _objection(self, ref: Ref, event: Event, needs_room: bool) -> str | None:
        asked_at = event.at if event.forge else 0
        if time.monotonic() - self._away[0] < ASK_AGAIN_AFTER / 2:  # one time-out, not one for each waiting event
            raise Wait(self._away[1])
        try:
            claim = self._take(ref, asked_at) if not needs_room or self._has_room() else self._watch(ref, asked_at)
        except (NatsUnavailable, ConfigError, TmuxError) as cause:
            self._away = time.monotonic(), f"no agent starts without a claim, and {cause}"
            raise Wait(self._away[1]) from None
        self._asked_without_room.pop(ref, None)
        return None if self._is_mine(claim) else f"no agent is started here: {_held_by(claim)}"

    def _watch(self, ref: Ref, asked_at: float) -> Claim:
        """Without room, wait until there is some, or until the claim is settled."""
        if time.monotonic() - self._asked_without_room.get(ref, float("-inf")) > ASK_AGAIN_AFTER:
            claim = self._connection.call(lambda session: read(session, ref))
            if claim and not is_open(claim, asked_at):
                return claim
            self._asked_without_room[ref] = time.monotonic()
        raise Wait(_NO_ROOM)

    def _take(self, ref: Ref, asked_at: float = 0) -> Claim:
        wanted = Claim(ref=ref, seat=self._me.name, holder=self._me.id, at=time.time(), asked_at=asked_at)
        claim = self._connection.call(lambda session: take(session, wanted))
        if self._is_mine(claim):
            self._set(ref, "taken")
        return claim

    def _claim_record(self, ref: Ref, mark: Mark | None) -> None:
        if self._is_mine(claim := self._take(ref)):
            self._set(ref, "held")
            self._contested.discard(ref)
        elif mark:
            self._stand_down(ref)
        else:  # a person put it here while NATS was away, so a person decides
            self._contested.add(ref)
            text = f"{ref} has a record here, but {_held_by(claim)}. Close one of the two, or both will hear of it."
            self._tell(f"contested/{ref.key}/{claim.at}", ref, text)

    def _confirm(self, ref: Ref) -> None:
        claim = self._connection.call(lambda session: read(session, ref))
        if not claim:  # NATS lost its data
            self._claim_record(ref, None)
        elif not self._is_mine(claim):
            self._stand_down(ref)

    def _stand_down(self, ref: Ref) -> None:
        with self._store.edit(ref) as record:
            record.set_status("closed", "its claim was released")
        self._set(ref, "lost")
        log.info("stood down from %s", ref)
        self._tell(f"released/{ref.key}/{time.time()}", ref, f"The claim on {ref} was released; its record is closed.")

    def _give_back(self, ref: Ref) -> None:
        self._connection.call(lambda session: release(session, ref, self._me.id))
        self._marks.delete(ref.key)
        log.info("gave back the claim on %s, whose record is gone", ref)

    def _is_mine(self, claim: Claim) -> bool:
        return claim.is_held_by(self._me.id)

    def _set(self, ref: Ref, mark: Mark) -> None:
        self._marks.put(ref.key, (ref, mark))


def _held_by(claim: Claim) -> str:
    if claim.released:
        return f"the seat {claim.seat} has answered this call for an agent on {claim.ref} already"
    return f"the seat {claim.seat} holds the claim on {claim.ref}"
