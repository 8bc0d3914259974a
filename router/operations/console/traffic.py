"""The events of the last day, hour by hour, and those that have not arrived."""

import time

from router.inbox import traffic
from router.inbox.traffic import Span
from router.operations import events
from router.wiring import Seat

HOUR, HOURS = 3600, 24


def last_day(seat: Seat) -> list[Span]:
    """The last one is the hour that is running."""
    return traffic.spans(seat.inbox.db, (time.time() // HOUR + 1 - HOURS) * HOUR, HOUR, HOURS)


def stuck(seat: Seat, limit: int) -> list[events.Story]:
    return [story for key in traffic.stuck(seat.inbox.db, limit) for story in events.explain(seat, key)]
