"""Getting events in and deliveries out from a command: `poll`, and the dispatch that follows any verb."""

from router.app import App

# After a verb has queued or freed something: see that it goes out.

DISPATCH_TIMEOUT = 5.0


def dispatch(seat: App, patience: float = DISPATCH_TIMEOUT) -> None:
    """`serve` does it if one runs; otherwise we do, now."""
    if seat.serving:
        seat.dispatcher.nudge()
    elif seat.inbox.has_work() or seat.runs.items() or seat.loops:  # a loop may have to begin or end
        seat.dispatcher.drain(patience)


# One polling cycle, and the deliveries that follow from it.

WAIT_FOR_OTHER_POLL = 20.0
WAIT_FOR_AGENTS = 30.0  # to start: with no `serve`, what they cannot take now waits for the next run


def poll(seat: App) -> list[str]:
    """Poll, deliver, and return a line for each fault."""
    seat.check_config()
    faults = seat.poller.poll(WAIT_FOR_OTHER_POLL)
    dispatch(seat, WAIT_FOR_AGENTS)
    return faults
