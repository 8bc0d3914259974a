"""Who uses the console: the seat's owner, or a tester that must not pose as the owner."""

from typing import Literal

from registry import Ref
from router.errors import RouterError

Principal = Literal["human", "tester"]

# A tester's thread is known by its ref, which outlives a record that is reset or cannot be read.
TESTER_PREFIX = "local:tester_"  # no child can have it: `spawn` puts no underscore in a name


class TesterRefused(RouterError):
    """The tester asked for something that only the owner may have."""


class NotFound(RouterError):
    """There is no such thing, or none that this principal may know of."""


def require_human(principal: Principal) -> None:
    """Refuse the tester. Call this before reading anything, so that the refusal does not reveal what exists."""
    if principal != "human":
        raise TesterRefused("the tester has its own threads and notices, and nothing else")


def is_testers(ref: Ref | None) -> bool:
    """Return True if the ref is that of a tester's thread."""
    return bool(ref and ref.key.startswith(TESTER_PREFIX))


def tester_thread_of(event_key: str) -> Ref | None:
    """Return the tester's thread that this message or reply belongs to, or None."""
    return Ref.parse(event_key.partition("/")[0]) if event_key.startswith(TESTER_PREFIX) else None
