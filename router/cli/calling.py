"""Makes a call from the command line, as whoever runs it."""

import signal
import sys
import threading

from router.cli.base import current_seat
from router.cli.output import warn
from router.operations import callers
from router.operations.coordinating import calls
from router.operations.coordinating.verbs import Answer, Call, Verb


def current_call() -> Call:
    """The first Ctrl-C cancels the call, which then says how far it came. The second ends the command."""
    seat, cancelled = current_seat(), threading.Event()

    def cancel(_signal: int, _frame: object) -> None:
        cancelled.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, cancel)
    caller = callers.who(seat)
    return Call(seat, caller, cancelled.is_set, warn if caller or sys.stderr.isatty() else lambda _news: None)


def perform(verb: type[Verb], **arguments: object) -> Answer:
    return calls.perform(current_call(), verb, arguments)
