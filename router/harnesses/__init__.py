"""The agent programs, and the code that knows their ways: one module a kind."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from router.harnesses.catalog import Harness, Harnesses
    from router.harnesses.contract import Cursor, Found, Launch, Reading, Report, Screen, Sight, Start, State, Usage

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
    "Usage",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use. The bridge beside each agent needs none of these, and has to stay small."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"Harness": "catalog", "Harnesses": "catalog"}.get(name, "contract")
        return getattr(import_module(f"{__name__}.{module}"), name)
