"""Adds to an event, just before it is planned, what only the forge's API can say."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import asdict, replace

from registry import Ref, Store
from router.config import Config
from router.errors import ConfigError
from router.events import Event, Item
from router.forges import forge_of
from router.forges.base import ForgeError
from router.forges.building import Origin, Topic
from router.inbox import Database, Inbox
from router.ingest.reviews import SLACK, ReviewDeduplicator, review_digest
from router.ingest.subscriptions import Subscriptions
from router.routing.policy import Policy

if TYPE_CHECKING:
    from router.forges.base import RepoApi
if TYPE_CHECKING:
    from router.forges.base import RepoApi
    from router.forges.http import Connection

CLOSES_LAST = 60  # seconds for which an owned pull request's closing references are not asked for again
T = TypeVar("T")

TIMEOUT = 4.0  # seconds for all that is asked about one event
BACKOFF = 30.0

log = logging.getLogger(__name__)
LOG_LINES = 60
LOG_CHARACTERS = 6000

_NOISE = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]"  # colours
    r"|^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?"  # a runner's time stamp
    r"|section_(?:start|end):\d+:\S*"
)


class Lookups:
    def __init__(self, config: Config, inbox: Inbox, store: Store) -> None:
        self._config, self._inbox, self._store = config, inbox, store
        self._asker, self._reviews = Asker(config, inbox.db), ReviewDeduplicator(inbox.db)
        self._closes_asked: dict[Ref, float] = {}

    def close(self) -> None:
        self._asker.close()

    def complete(self, event: Event) -> list[Event]:
        self._asker.begin()
        if event.hint and (real := self._asker.ask(event, partial(_reviews_behind, event))):
            return real
        if event.check:
            return [self._with_log(event)]
        if event.kind == "review" and event.repo and not forge_of(event.repo).sends_review_ids:
            event = self._reviews.deduplicate(event)
        return [self._with_closes(self._with_item(event))]

    def comments(self, event: Event) -> list[Event] | None:
        """Those that will be told after the start, on their own, are left out."""
        if not event.ref:
            return None
        self._asker.begin()
        ref, item = event.ref, event.item or Item()
        said = self._asker.ask(event, lambda api: api.comments(Topic(api.origin, ref, item)))
        return said and [replace(one, item=None) for one in said if not self._comes_later(one, event)]

    def _comes_later(self, comment: Event, start: Event) -> bool:
        entry = self._inbox.journal.get(comment.key)
        if entry:
            return entry.state == "new" and comment.key != start.key
        return bool(start.forge) and comment.at > start.at > 0

    def _with_item(self, event: Event) -> Event:
        if not (ref := event.ref) or not self._lacks_item(event, ref):
            return event
        if not (topic := self._asker.ask(event, lambda api: api.pull(ref).topic if event.item else api.item(ref))):
            return event
        # What the event says stays: the forge may have moved on, and the events in between are still to come.
        said = {name: value for name, value in asdict(event.item).items() if value is not None} if event.item else {}
        return replace(event, item=replace(topic.item, **said))

    def _lacks_item(self, event: Event, ref: Ref) -> bool:
        if event.kind == "start":
            return event.item is None
        if not (event.item and event.item.pull):
            return False
        seen = self._inbox.memory.seen(ref).item
        return not ((event.item.branch or seen.branch) and (event.item.author or seen.author))

    def _with_closes(self, event: Event) -> Event:
        ref, item = event.ref, event.item
        if not (ref and item and item.pull) or not forge_of(ref.repo).lists_closing_references:
            return event
        if (
            event.kind in ("closed", "merged")
            or not self._asker.can_ask(event)
            or not self._wants_closes(event, ref, item)
        ):
            return event
        closes = self._asker.ask(event, lambda api: api.closes(ref))
        return event if closes is None else replace(event, item=replace(item, closes=closes))

    def _wants_closes(self, event: Event, ref: Ref, item: Item) -> bool:
        """A link made by hand sends no event of its own, so any event is a reason to look."""
        if not self._policy(event).may_link(item.author or self._inbox.memory.seen(ref).item.author):
            return False
        now = time.monotonic()
        self._closes_asked = {pull: at for pull, at in self._closes_asked.items() if now - at < CLOSES_LAST}
        if ref in self._closes_asked and event.kind != "edited" and self._subscriptions(event).is_listed(ref):
            return False
        self._closes_asked[ref] = now
        return True

    def _with_log(self, event: Event) -> Event:
        check = event.check
        if not check or check.step or not self._asker.can_ask(event):
            return event
        if not self._subscriptions(event).wants_report(event):
            return event
        if not (job := self._asker.ask(event, lambda api: api.failed_job(check, event.url))):
            return event
        log = self._asker.ask(event, lambda api: api.client.log_end(job.log_url))
        text = "\n\n".join(filter(None, (event.text[:LOG_CHARACTERS], log_ending(log or ""))))
        return replace(event, check=replace(check, step=job.step), text=text)

    def _policy(self, event: Event) -> Policy:
        assert event.repo
        return Policy.of(self._config, event.repo, lambda _harness: False, event.forge)

    def _subscriptions(self, event: Event) -> Subscriptions:
        return Subscriptions(self._store, self._inbox.memory, self._policy(event), ())


def _reviews_behind(hint: Event, api: RepoApi) -> list[Event]:
    """The reviews that a hint may mean, with their inline comments. The inbox drops those that it has had."""
    if not (hint.ref and hint.item):
        return []
    reviews = api.reviews(Topic(api.origin, hint.ref, hint.item), hint.at - SLACK)
    return [event for words in reviews if review_digest(words[0]) == review_digest(hint) for event in words]


class Asker:
    def __init__(self, config: Config, db: Database) -> None:
        self._config, self._db = config, db
        self._connections: dict[str, Connection] = {}
        self._resting: dict[str, float] = {}
        self._deadline = 0.0

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def begin(self) -> None:
        self._deadline = time.monotonic() + TIMEOUT

    def can_ask(self, event: Event) -> bool:
        name = self._forge_name(event)
        if name not in self._config.forges or time.monotonic() < self._resting.get(name, 0):
            return False
        with suppress(ConfigError):
            return name in self._connections or bool(self._config.forges[name].token())
        return False

    def ask(self, event: Event, question: Callable[[RepoApi], T]) -> T | None:
        """None if the event's forge cannot be asked, or gives no answer."""
        repo, name = event.ref.repo if event.ref else event.repo, self._forge_name(event)
        if not (repo and self.can_ask(event)):
            return None
        try:
            return question(self._reader(Origin(name, repo, event.repo_id)))
        except ForgeError as error:
            log.info("event %s goes without a look-up: %s", event.key, error, extra={"key": event.key})
            if error.status in (0, 401) or error.status >= 500:
                self._resting[name] = time.monotonic() + BACKOFF
                self.close()  # the token is read again
            return None

    def _forge_name(self, event: Event) -> str:
        repo = event.ref.repo if event.ref else event.repo
        return event.forge or (repo and self._config.forge_name(repo)) or ""

    def _reader(self, origin: Origin) -> RepoApi:
        # A seat without a token never pays for loading httpx.
        from router.forges import repo_api
        from router.forges.http import Client, Connection
        from router.ingest.state import PollState

        name = origin.forge
        if name not in self._connections:
            self._connections[name] = Connection(name, self._config.forges[name], PollState(self._db).limits)
        self._connections[name].deadline = self._deadline
        return repo_api(Client(self._connections[name]), origin)


def log_ending(log: str) -> str:
    """Up to the last error that GitHub marked: what follows is the runner cleaning up."""
    lines = [_NOISE.sub("", line).rstrip().rpartition("\r")[2] for line in log.split("\n")]
    last = max((number for number, line in enumerate(lines) if line.startswith("##[error]")), default=len(lines))
    return "\n".join([line for line in lines[: last + 1] if line][-LOG_LINES:])[-LOG_CHARACTERS:]
