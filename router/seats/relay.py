"""The receiver's side: an event is stored in the inbox first, and goes to the stream from there, in order."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence

from registry import Repo
from router.events import Event
from router.inbox import Entry, Inbox, Shelf
from router.seats import envelopes
from router.seats.feed import REGROUP
from router.seats.layout import STREAM, Session
from router.seats.link import Link

log = logging.getLogger(__name__)

PATIENCE = 1.0
AT_ONCE = 100
_ELECTED = f"$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.{STREAM}"


class Relay:
    def __init__(self, inbox: Inbox, link: Link) -> None:
        self._inbox, self._link = inbox, link
        self._names = Shelf(inbox.db, "relayed repos", Repo)  # by host and id
        self._work, self._progress = asyncio.Event(), threading.Condition()
        self._running, self._sent, self._last_at = False, 0, 0.0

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
        if last and self._running:
            self._link.loop.call_soon_threadsafe(self._work.set)
            with self._progress:
                self._progress.wait_for(lambda: self._sent >= last or not self._running, PATIENCE)
        return new

    async def run(self, session: Session) -> None:
        if self._inbox.journal.outbound(1):  # these were acknowledged with no relay running
            await self._note_trouble()
        # With nothing to send we would not notice an election, after which other receivers may have a backlog.
        elections = await session.client.subscribe(_ELECTED, cb=self._note_trouble)
        self._running = True
        try:
            while True:
                self._work.clear()
                if not (entries := self._inbox.journal.outbound(AT_ONCE)):
                    await self._work.wait()
                elif self._is_late(entries[0]):
                    for entry in entries:  # one by one, so that none is stored after one before it failed
                        await self._send(session, [entry], late=True)
                else:
                    await self._send(session, entries, late=False)
        finally:
            with self._progress:
                self._running = False
                self._progress.notify_all()
            await session.leave(elections)

    async def _note_trouble(self, _advisory: object = None) -> None:
        self._link.troubled_at = time.monotonic()

    def _is_late(self, entry: Entry) -> bool:
        return time.time() - entry.received_at > PATIENCE or time.monotonic() - self._link.troubled_at < REGROUP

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
            self._sent = entries[-1].seq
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
