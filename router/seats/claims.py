"""Which seat holds which work item: one key each, changed only by compare-and-set."""

import time
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError

from registry import Ref
from router.inbox import codec
from router.seats.layout import Session, token, values_of


class Claim(Struct, frozen=True, kw_only=True):
    ref: Ref
    seat: str
    holder: str  # the seat's id, which another machine of the same name does not share
    at: float
    asked_at: float = 0  # by the forge's clock: the latest call for an agent that it has answered
    released: bool = False  # kept, or a seat that catches up would answer that call again

    def is_held_by(self, seat_id: str) -> bool:
        return self.holder == seat_id and not self.released


async def read(session: Session, ref: Ref) -> Claim | None:
    return (await _read(session, ref))[0]


async def read_all(session: Session, refs: Iterable[Ref]) -> dict[Ref, Claim]:
    found = [codec.decode(value, Claim) for value in await values_of(session.claims, [*map(token, refs)])]
    return {claim.ref: claim for claim in found}


def is_open(claim: Claim | None, asked_at: float) -> bool:
    """Whether a call for an agent at this time (0: one by hand) may take it."""
    return not claim or (claim.released and not 0 < asked_at <= claim.asked_at)


async def take(session: Session, wanted: Claim) -> Claim:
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


async def release(session: Session, ref: Ref, holder: str | None = None) -> Claim | None:
    """The claim that was freed, if there was one. With `holder`, only if it is theirs."""
    while True:
        claim, revision = await _read(session, ref)
        if not claim or claim.released or holder not in (None, claim.holder):
            return None
        if await _swap(session, replace(claim, released=True, at=time.time()), revision):
            return claim


async def _read(session: Session, ref: Ref) -> tuple[Claim | None, int]:
    try:
        entry = await session.claims.get(token(ref))
    except KeyNotFoundError as missing:
        return None, (missing.entry and missing.entry.revision) or 0  # a key deleted with NATS's own tools has one
    return codec.decode(entry.value or b"", Claim), entry.revision or 0


async def _swap(session: Session, claim: Claim, revision: int) -> bool:
    """At revision 0 this is JetStream's atomic create."""
    try:
        await session.claims.update(token(claim.ref), codec.encode(claim), last=revision)
    except KeyWrongLastSequenceError:
        return False
    return True
