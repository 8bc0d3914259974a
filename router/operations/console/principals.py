"""Who comes to the console: the seat's owner, or a tester that must not pose as the owner."""

from typing import Literal

from router.errors import RouterError

Principal = Literal["human", "tester"]


class TesterRefused(RouterError):
    """The tester asked for what is the owner's."""


class NotFound(RouterError):
    """There is no such thing, or none that this principal may know of."""


def require_human(principal: Principal) -> None:
    """Call it before anything is read, so that the refusal says nothing of what is there."""
    if principal != "human":
        raise TesterRefused("the tester has its own threads and notices, and nothing else")
