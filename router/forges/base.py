"""What the rest of the router asks of a forge, and the errors that it gets back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from registry.refs import Ref
from router.errors import RouterError
from router.events import Check, Event

if TYPE_CHECKING:
    from router.forges.building import Origin, Topic
    from router.forges.http import Client

Cause = Literal["no_secret", "no_signature", "bad_signature", "not_json", "too_deep", "wrong_shape"]
_UNAUTHORIZED = ("no_secret", "no_signature", "bad_signature")
GONE = (404, 410)
NOT_OFFERED = (403, *GONE)  # by the server, by a proxy before it, or to this token
LIMITED = 429  # whichever status the forge gave


class Refusal(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = 401 if cause in _UNAUTHORIZED else 400


class ForgeError(RouterError):
    """`status` is that of the forge's refusal, or 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ForgeError as error:
        if error.status not in statuses:
            raise


class HistoryEntry(NamedTuple):
    """A line of an item's history, which alone says who did it."""

    kind: Literal["labeled", "closed", "merged", "reopened"]
    actor: str
    at: float
    label: str = ""


class ChangedItem(NamedTuple):
    topic: Topic
    created_at: float
    ended_at: float  # 0 while it is open
    marks: list[HistoryEntry]  # oldest first


class Changes(NamedTuple):
    items: list[ChangedItem]
    words: list[Event]  # comments and reviews


class Pull(NamedTuple):
    topic: Topic
    conflicted: bool | None  # None while the forge does not know


class RepoIdentity(NamedTuple):
    """Empty where the forge does not say."""

    path: str = ""
    id: str = ""


class FailedJob(NamedTuple):
    step: str
    log_url: str


class RepoApi(ABC):
    overlap = 60  # seconds of the last cycle that are read again, since a change shows a little after its time

    def __init__(self, client: Client, origin: Origin) -> None:
        self.client, self.origin = client, origin

    @property
    @abstractmethod
    def url(self) -> str:
        """The repository's, in the API."""

    @abstractmethod
    def identify(self) -> RepoIdentity: ...

    @abstractmethod
    def open_items(self) -> Iterator[Topic]: ...

    @abstractmethod
    def changes(self, since: float) -> Changes:
        """Histories are read before words, so that a close is never found without what was said before it."""

    @abstractmethod
    def pull(self, ref: Ref) -> Pull: ...

    @abstractmethod
    def checks(self, pull: Topic, since: float) -> list[Event]:
        """The CI results of its head, among them all failures `since`."""

    @abstractmethod
    def item(self, ref: Ref) -> Topic: ...

    @abstractmethod
    def comments(self, topic: Topic) -> list[Event]:
        """All of them, oldest first."""

    @abstractmethod
    def failed_job(self, check: Check, url: str) -> FailedJob | None: ...

    def reviews(self, topic: Topic, since: float) -> list[list[Event]]:
        """Where a webhook names no review: each one submitted `since`, followed by its inline comments."""
        return []

    def closes(self, pull: Ref) -> tuple[Ref, ...] | None:
        """The forge's own list of closing references, if it has one."""
        return None

    def may_be_reworded(self, ref: Ref, after: float) -> bool:
        """False only if the forge can show that the title and body have stood since then."""
        return True

    def is_sure_of_conflict(self, pull: Ref) -> bool:
        return True
