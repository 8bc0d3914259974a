"""The agent programs, and the code that knows their ways: one module a kind."""

from router.harnesses.catalog import Harnesses
from router.harnesses.contract import Launch, Start
from router.harnesses.harness import Harness

__all__ = ["Harness", "Harnesses", "Launch", "Start"]
