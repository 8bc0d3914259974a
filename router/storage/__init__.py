"""The durable side of the router: events, their deliveries, and what we remember, in one SQLite file."""

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from registry.refs import Ref
from router.events import Event
from router.storage.database import Database
from router.storage.deliveries import Deliveries, Delivery
from router.storage.event_log import Entry, EventLog
from router.storage.item_cache import ItemCache
from router.storage.kv import KVTable
from router.storage.stats import Counters

__all__ = ["Database", "Delivery", "Entry", "Inbox", "Interrupt", "KVTable"]

RUSH_SIZE, RUSH_GAP = 4, 0.08  # this many in one commit are a rush, which is over after so many seconds of calm
PROBE_BYTES = 32 << 10  # about what a webhook adds to the file
PROBE_EVERY = 1.0


class Interrupt(Struct, frozen=True):
    """A stop that the conversation's agent has yet to feel."""

    owner: Ref
    conversation: Ref
    reason: str
    at: float


class Inbox:
    def __init__(self, path: Path) -> None:
        self.db = Database(path)
        self.counters = Counters()
        self.event_log = EventLog(self.db, self.counters)
        self.deliveries = Deliveries(self.db, self.counters)
        self.item_cache = ItemCache(self.db)
        self.interrupts = KVTable(self.db, "interrupts", Interrupt)  # by conversation
        self.wakeup = threading.Event()  # tells this process's dispatcher that there is work
        self._rush_ends = self._probed_at = 0.0

    def accept(self, events: Iterable[Event]) -> list[bool]:
        """Put the events on disk, in one commit. Says of each whether it is new."""
        new = [place is not None for place in self.event_log.add_all(list(events))]
        if len(new) >= RUSH_SIZE:
            self._rush_ends = time.monotonic() + RUSH_GAP
        if any(new):
            self.wakeup.set()
        return new

    def rush_left(self) -> float:
        """Above 0 while events arrive faster than they can be committed one by one."""
        return self._rush_ends - time.monotonic()

    def has_work(self) -> bool:
        return bool(self.event_log.new(1) or self.event_log.held() or self.due())

    def due(self) -> dict[Ref, int]:
        """Return the conversations that have work, each with its newest delivery's id, or 0 for an interrupt."""
        return self.deliveries.waiting() | {order.conversation: 0 for order in self.interrupts.values()}

    def check(self, timeout: float | None = None) -> None:
        """Raise StorageError unless an event could be stored now. While all is well, it writes once a second."""
        self.db.check_files()
        now = time.monotonic()
        due = now > self._probed_at + PROBE_EVERY or self.db.failed_at > self._probed_at
        with self.db.transaction(durable=False, timeout=timeout):
            if due:  # SQLite does not write pages that are unchanged
                KVTable(self.db, "probe", str).put("", os.urandom(PROBE_BYTES // 2).hex())
        if due:
            self._probed_at = now
