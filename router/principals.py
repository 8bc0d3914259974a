"""Who uses the console: the seat's owner, or a tester that must not pose as the owner."""

from typing import Literal

from registry import Ref
from router.errors import RouterError

# Who comes to the console: the seat's owner, or a tester that must not pose as the owner.

Principal = Literal["human", "tester"]


class TesterRefused(RouterError):
    """The tester asked for what is the owner's."""


class NotFound(RouterError):
    """There is no such thing, or none that this principal may know of."""


def require_human(principal: Principal) -> None:
    """Call it before anything is read, so that the refusal says nothing of what is there."""
    if principal != "human":
        raise TesterRefused("the tester has its own threads and notices, and nothing else")


# A tester's thread is known by its ref, which outlives a record that is reset or cannot be read.

TESTER_PREFIX = "local:tester_"  # `spawn` puts no underscore in a child's name


def is_testers(ref: Ref | None) -> bool:
    return bool(ref and ref.key.startswith(TESTER_PREFIX))


def tester_thread_of(event_key: str) -> Ref | None:
    """The tester's thread in which this message or reply was said."""
    return Ref.parse(event_key.partition("/")[0]) if event_key.startswith(TESTER_PREFIX) else None
