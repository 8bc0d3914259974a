"""Faults that a user can act on. Anything else that is raised is a bug of ours."""

from typing import Literal

WaitCode = Literal["", "no-room", "setting-up"]  # the causes of waiting that the router itself tells apart


class RouterError(Exception):
    """Shown as one line, with no traceback."""

    exit_status = 1


class UsageError(RouterError):
    """A wrong argument."""

    exit_status = 2


class ConfigError(UsageError):
    """A mistake in the config. The message names the key."""


class StorageError(RouterError):
    """The inbox could not be read or written."""

    @property
    def public_cause(self) -> object:
        """The underlying error without a path, which is not for strangers."""
        return getattr(self.__cause__, "strerror", None) or self.__cause__


class Wait(Exception):
    """Not now, for this reason. `soon` marks a cause that passes within moments, and is looked at more often."""

    def __init__(self, reason: str, *, soon: bool = False, code: WaitCode = "") -> None:
        super().__init__(reason)
        self.soon, self.code = soon, code


class Undeliverable(Exception):
    """Not ever, for this reason, unless a person steps in."""


class Withdrawn(Exception):
    """No longer wanted, for this reason. The delivery is removed, and is not dead."""
