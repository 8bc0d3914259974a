"""One polling cycle, and the deliveries that follow from it."""

from router.operations.dispatching import dispatch
from router.wiring import Seat

WAIT_FOR_OTHER_POLL = 20.0
WAIT_FOR_AGENTS = 30.0  # to start: with no `serve`, what they cannot take now waits for the next run


def poll(seat: Seat) -> list[str]:
    """Poll, deliver, and return a line for each fault."""
    seat.check_config()
    faults = seat.poller.poll(WAIT_FOR_OTHER_POLL)
    dispatch(seat, WAIT_FOR_AGENTS)
    return faults
