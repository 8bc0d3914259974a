"""What the human should know. Each notice is kept for `router inbox`, and sent once through `[notify]`."""

import logging
import time

from msgspec import Struct
from msgspec.structs import replace

from registry import Ref, Store, StoreError
from router import testers
from router.config import Config
from router.dispatch import channels
from router.inbox import Inbox, Shelf
from router.text import one_line

log = logging.getLogger(__name__)

TOO_LONG = 30 * 60
ATTEMPTS = 5


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    at: float
    ref: Ref | None
    text: str
    audience: str = "human"  # or "tester"


class _Unsent(Struct, frozen=True):
    channels: tuple[str, ...]
    attempts: int = 0


class Notices:
    def __init__(self, config: Config, inbox: Inbox, store: Store) -> None:
        self._config, self._inbox, self._store = config, inbox, store
        self._notices = Shelf(inbox.db, "notices", Notice)
        self._unsent = Shelf(inbox.db, "unsent notices", _Unsent)

    def tell(self, key: str, ref: Ref | None, text: str) -> None:
        """Once for each `key`, however often it is called. What concerns a tester's thread goes to the tester alone."""
        audience = "tester" if testers.is_testers(ref) else "human"
        notice = Notice(key=key, at=time.time(), ref=ref, text=one_line(text, 2000), audience=audience)
        with self._inbox.db.transaction():
            if not self._notices.get(key):
                self._notices.put(key, notice)
                self._unsent.put(key, _Unsent(channels.configured(self._config) if audience == "human" else ()))

    def retract(self, key: str) -> None:
        self._notices.delete(key)

    def newest_first(self, audience: str = "human") -> list[Notice]:
        return sorted((n for n in self._notices.values() if n.audience == audience), key=lambda notice: -notice.at)

    def watch_queues(self) -> None:
        self._watch_events()
        self._watch_deliveries()

    def send(self) -> None:
        for key, unsent in self._unsent.items():
            notice = self._notices.get(key)
            failed = tuple(channel for channel in unsent.channels if notice and not self._sent(channel, notice))
            if failed and unsent.attempts + 1 < ATTEMPTS:
                self._unsent.put(key, replace(unsent, channels=failed, attempts=unsent.attempts + 1))
            else:
                self._unsent.delete(key)

    def prune(self, before: float) -> None:
        """A notice about a queue stays while its cause does, or it would be sent again."""
        troubled = self._inbox.deliveries.backlogs()
        for key, notice in self._notices.items():
            if notice.at < before and notice.ref and notice.ref not in troubled:
                self._notices.delete(key)

    def _watch_events(self) -> None:
        for entry in self._inbox.journal.dead():
            thread = testers.thread_of(entry.key)
            self.tell(f"dead/{entry.key}", thread, f"The event {entry.key} is dead: {entry.reason}")
        for entry in self._inbox.journal.held():
            if time.time() - entry.received_at > TOO_LONG:
                thread = testers.thread_of(entry.key)
                self.tell(f"held/{thread or ''}{entry.reason}", thread, f"Events have waited for long: {entry.reason}")

    def _watch_deliveries(self) -> None:
        for ref, died_at, reason in self._inbox.deliveries.deaths():
            self.tell(f"dead/{ref.key}/{died_at}", ref, f"A delivery to {ref} is dead: {reason}")
        for ref, backlog in self._inbox.deliveries.backlogs().items():
            if backlog.pending and time.time() - backlog.since > TOO_LONG and not self._is_paused(ref):
                text = f"{ref} has not heard an event for over {TOO_LONG // 60} minutes: {backlog.reason}"
                self.tell(f"late/{ref.key}/{backlog.since}", ref, text)

    def _is_paused(self, ref: Ref) -> bool:
        try:
            record = self._store.record_owning(ref)
        except StoreError:
            return False
        return bool(record and record.status == "paused")

    def _sent(self, channel: str, notice: Notice) -> bool:
        if fault := channels.send(self._config, channel, notice.ref, notice.text):
            log.warning("notify.%s failed: %s", channel, fault)
        return not fault
