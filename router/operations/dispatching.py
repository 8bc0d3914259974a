"""After a verb has queued or freed something: see that it goes out."""

from router.wiring import Seat

PATIENCE = 5.0


def dispatch(seat: Seat, patience: float = PATIENCE) -> None:
    """`serve` does it if one runs; otherwise we do, now."""
    if seat.serving:
        seat.dispatcher.nudge()
    elif seat.inbox.has_work() or seat.runs.items() or seat.loops:  # a loop may have to begin or end
        seat.dispatcher.drain(patience)
