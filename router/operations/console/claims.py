"""Which seat, and which run of a harness, holds each live conversation."""

from msgspec import Struct, convert

from registry import Ref, Session
from registry.records import timestamp
from router.operations.coordinating.peers import own_name
from router.wiring import Seat


class Claim(Struct, frozen=True):
    thread: str  # the conversation's ref
    instance: str  # the seat
    holder_run: str  # the harness's session id or, where we do not know that, the pane's stamp
    harness: str
    at: str


def claims(seat: Seat) -> list[Claim]:
    """Of all seats, oldest first."""
    elsewhere = convert(seat.cluster.conversations(), list[Claim]) if seat.cluster else []
    return sorted([*(claim for _, claim in held_here(seat)), *elsewhere], key=lambda claim: (claim.at, claim.thread))


def held_here(seat: Seat) -> list[tuple[Ref, Claim]]:
    """Each after its record's ref."""
    return [
        (record.ref, _claim(seat, session, session.harness or record.harness))
        for record in seat.store.scan().records
        for session in (record, *record.endpoints)
        if session.live and session.target and not record.stopped
    ]


def _claim(seat: Seat, session: Session, harness: str) -> Claim:
    stamp = session.binding.stamp if session.binding else ""
    run = seat.runs.get(stamp) if stamp else None
    since = timestamp(run.launched_at) if run and run.launched_at else session.created_at
    return Claim(str(session.ref), own_name(seat), session.session_id or stamp or session.target, harness, since)
