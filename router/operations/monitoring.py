"""Looking over an agent's shoulder."""

from registry import NoRecord, Record, Ref
from router.errors import RouterError
from router.operations import overview
from router.operations.overview import Standing
from router.wiring import Seat

SCROLLBACK = 200


def record_showing(seat: Seat, ref: Ref) -> Record:
    """The item's own record, or else the first that lists it."""
    if record := seat.store.get(ref) or next(iter(seat.store.records_listing(ref)), None):
        return record
    raise NoRecord(ref)


def output(seat: Seat, record: Record, conversation: Ref) -> str | None:
    """The end of what its pane shows, or None if it has no pane."""
    standing = next(each for each in _looked_at(seat, [record]) if each.session.ref == conversation)
    return seat.terminal.capture(standing.pane, SCROLLBACK).rstrip() if standing.pane else None


def running(seat: Seat) -> list[Standing]:
    return [standing for standing in _looked_at(seat, seat.store.scan().records) if standing.presence == "alive"]


def _looked_at(seat: Seat, records: list[Record]) -> list[Standing]:
    standings = overview.standings(seat, records)
    if any(standing.presence == "unknown" for standing in standings):
        raise RouterError("tmux does not answer")
    return standings
