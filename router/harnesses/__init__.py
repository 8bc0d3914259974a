"""The agent programs, and the code that knows their ways: one module a kind."""

from router.harnesses.catalog import Harnesses
from router.harnesses.contract import Cursor, Found, Launch, Reading, Report, Screen, Sight, Start, State
from router.harnesses.harness import Harness

__all__ = [
    "Cursor",
    "Found",
    "Harness",
    "Harnesses",
    "Launch",
    "Reading",
    "Report",
    "Screen",
    "Sight",
    "Start",
    "State",
]
