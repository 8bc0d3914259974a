"""Which seat, and which run of a harness, holds each live conversation."""

import socket

from msgspec import Struct

from router.wiring import Seat


class Claim(Struct, frozen=True):
    thread: str  # the conversation's ref
    instance: str  # the seat
    holder_run: str  # the harness's session id or, where we do not know that, the pane's stamp
    harness: str
    at: str


def claims(seat: Seat) -> list[Claim]:
    """Oldest first."""
    return sorted(held_here(seat), key=lambda claim: (claim.at, claim.thread))


def held_here(seat: Seat) -> list[Claim]:
    return [
        Claim(
            str(session.ref),
            socket.gethostname(),
            session.session_id or (session.binding.stamp if session.binding else session.target),
            session.harness or record.harness,
            session.created_at,
        )
        for record in seat.store.scan().records
        for session in (record, *record.endpoints)
        if session.live and session.target and not record.stopped
    ]
