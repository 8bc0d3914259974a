"""What we ask of a forge about one repository. Times are the forge's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal, NamedTuple

from registry.refs import Ref
from router.events import Check, Event
from router.forges.building import Origin, Topic
from router.polling.api import Api


class Mark(NamedTuple):
    """A line of an item's history, which alone says who did it."""

    kind: Literal["labeled", "closed", "merged", "reopened"]
    actor: str
    at: float
    label: str = ""


class Changed(NamedTuple):
    topic: Topic
    created_at: float
    ended_at: float  # 0 while it is open
    marks: list[Mark]  # oldest first


class Changes(NamedTuple):
    items: list[Changed]
    words: list[Event]  # comments and reviews


class Pull(NamedTuple):
    topic: Topic
    conflicted: bool | None  # None while the forge does not know


class Identity(NamedTuple):
    """Empty where the forge does not say."""

    path: str = ""
    id: str = ""


class FailedJob(NamedTuple):
    step: str
    log_url: str


class Reader(ABC):
    overlap = 60  # seconds of the last cycle that are read again, since a change shows a little after its time

    def __init__(self, api: Api, origin: Origin) -> None:
        self.api, self.origin = api, origin

    @property
    @abstractmethod
    def url(self) -> str:
        """The repository's, in the API."""

    @abstractmethod
    def identify(self) -> Identity: ...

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
