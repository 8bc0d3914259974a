"""The receiver's side: an event is stored in the inbox first, and goes to the stream from there, in order."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from registry import Repo
from router.events import Event
from router.inbox import Entry, Inbox, Shelf
from router.seats import envelopes
from router.seats.feed import REGROUP
from router.seats.layout import STREAM, Session
from router.seats.link import Link

log = logging.getLogger(__name__)

PATIENCE = 4.0  # a request may wait out two of these, and a forge allows ten seconds
LOOK_EVERY = 0.1
AT_ONCE = 100
_ELECTED = f"$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{STREAM}"


class Relay:
    def __init__(self, inbox: Inbox, link: Link) -> None:
        self._inbox, self._link = inbox, link
        self._names = Shelf(inbox.db, "relayed repos", Repo)  # by host and id
        self._work, self._progress = asyncio.Event(), threading.Condition()
        self._running, self._last_at, self._made_at = False, 0.0, time.time()

    def accept(self, events: Sequence[Event]) -> list[bool]:
        """Returns once the events are on disk and, unless NATS is away, in the stream: so the forge's next
        event cannot overtake them through another receiver."""
        journal, new, last = self._inbox.journal, [], 0
        with self._inbox.db.transaction():
            for event in events:
                new.append((seq := journal.add(event)) is not None)
                if seq and event.repo and event.kind != "ignored":
                    journal.send_out(last := seq)
        self._inbox.bell.set()
        if last:
            self._see_off(last)
        return new

    async def run(self, session: Session) -> None:
        # With nothing to send we would not notice an election, after which other receivers may have a backlog.
        elections = await session.client.subscribe(_ELECTED, cb=self._note_trouble)
        self._running = True
        try:
            while True:
                self._work.clear()
                if not (entries := self._inbox.journal.outbound(AT_ONCE)):
                    with suppress(TimeoutError):  # across a reload, the relay before us may still store one
                        async with asyncio.timeout(PATIENCE / 4):
                            await self._work.wait()
                elif self._is_late(entries[0]):
                    for entry in entries:  # one by one, so that none is stored after one before it failed
                        await self._send(session, [entry], late=True)
                else:
                    await self._send(session, entries, late=False)
        finally:
            self._running = False
            await session.leave(elections)

    def _see_off(self, seq: int) -> None:
        """A relay that is about to start, as after a restart or a reload, is waited for too."""
        if self._running:
            self._link.loop.call_soon_threadsafe(self._work.set)
        deadline = time.monotonic() + PATIENCE
        with self._progress:
            while any(entry.seq <= seq for entry in self._inbox.journal.outbound(1)):
                if time.monotonic() > deadline or (not self._running and self._is_troubled()):
                    return
                self._progress.wait(LOOK_EVERY)

    def _is_troubled(self) -> bool:
        return time.monotonic() - self._link.troubled_at < REGROUP

    async def _note_trouble(self, _advisory: object = None) -> None:
        self._link.troubled_at = time.monotonic()

    def _is_late(self, entry: Entry) -> bool:
        """Whether it may have been acknowledged already."""
        return entry.received_at < max(self._made_at, time.time() - PATIENCE) or self._is_troubled()

    async def _send(self, session: Session, entries: Sequence[Entry], late: bool) -> None:
        events, sending = [entry.event for entry in entries], []
        for entry, event in zip(entries, events, strict=True):
            self._last_at = max(entry.received_at, self._last_at + 1e-6)  # in order, even if the clock is set back
            sending.append(envelopes.publish(session, self._topic(event), entry.key, entry.body, self._last_at, late))
        numbers = await asyncio.gather(*sending)
        with self._inbox.db.transaction(durable=False):
            for entry, event, number in zip(entries, events, numbers, strict=True):
                self._inbox.journal.settle(entry.seq, "relayed", f"it is message {number} of the cluster's stream")
                if event.repo and event.repo_id:
                    self._names.put(_identity(event), event.repo)
        with self._progress:
            self._progress.notify_all()
        for entry in entries:
            log.info("relayed %s to the cluster", entry.key, extra={"key": entry.key})

    def _topic(self, event: Event) -> Repo:
        """News of a rename goes to the seats that follow the former name."""
        repo = event.moved_from or (self._names.get(_identity(event)) if event.repo_id else None) or event.repo
        assert repo
        return repo


def _identity(event: Event) -> str:
    return f"{event.forge}/{event.repo_id}"
