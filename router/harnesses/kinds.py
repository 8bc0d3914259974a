"""Finds a kind's module, built in or plugged in, and holds it to the contract."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import cache
from importlib import import_module

from router.errors import ConfigError
from router.harnesses.contract import Launch, Start

BUILT_IN = ("claude-code", "codex", "pi", "command")


@dataclass(frozen=True)
class Kind:
    """A module's exports. Those without a default are required."""

    start: Callable[[tuple[str, ...], Launch], Start]
    ARGV: tuple[str, ...] = ()
    NESTING: tuple[str, ...] = ()
    SETTLE: float = 0


def names() -> list[str]:
    return list(BUILT_IN)


def exists(name: str) -> bool:
    return name in BUILT_IN


@cache
def load(name: str) -> Kind:
    module = import_module(f"router.harnesses.{name.replace('-', '_')}")
    if missing := [f.name for f in fields(Kind) if f.default is MISSING and not callable(getattr(module, f.name, 0))]:
        raise ConfigError(f"the harness kind {name!r} does not export {', '.join(missing)}")
    return Kind(**{f.name: getattr(module, f.name) for f in fields(Kind) if hasattr(module, f.name)})
