"""The input of a `router doctor` check, and the findings that it yields."""

from typing import Literal, NamedTuple

from router.config import Config
from router.home import Home
from router.storage import Inbox


class CheckContext(NamedTuple):
    home: Home
    config: Config
    inbox: Inbox | None  # None until the first event, and while it is damaged


class Finding(NamedTuple):
    level: Literal["ok", "note", "fault"]  # only a fault fails `router doctor`
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def note(message: str, fix: str | None = None) -> Finding:
    return Finding("note", message, fix)


def fault(message: str, fix: str) -> Finding:
    return Finding("fault", message, fix)
