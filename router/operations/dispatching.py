"""Getting events in and deliveries out from a command: `poll`, and the dispatch that follows any verb."""

from router.app import App

# After a verb has queued or freed something: see that it goes out.

DISPATCH_TIMEOUT = 5.0


def dispatch(app: App, timeout: float = DISPATCH_TIMEOUT) -> None:
    """`serve` does it if one runs; otherwise we do, now."""
    if app.serving:
        app.dispatcher.nudge()
    elif app.inbox.has_work() or app.runs.items() or app.loops:  # a loop may have to begin or end
        app.dispatcher.drain(timeout)


# One polling cycle, and the deliveries that follow from it.

WAIT_FOR_OTHER_POLL = 20.0
WAIT_FOR_AGENTS = 30.0  # to start: with no `serve`, what they cannot take now waits for the next run


def poll(app: App) -> list[str]:
    """Poll, deliver, and return a line for each fault."""
    app.check_config()
    faults = app.poller.poll(WAIT_FOR_OTHER_POLL)
    dispatch(app, WAIT_FOR_AGENTS)
    return faults
