"""The seat's side of the stream: one durable consumer for each repository puts its events into the inbox in order.

A message is acknowledged once it is committed, either to the inbox or to a table of held events. It is held while
earlier ones may be missing: messages that were sent to us and never arrived, or events that other receivers kept while
NATS was unavailable.
"""

import heapq
import logging
import time
from datetime import UTC, datetime
from operator import attrgetter

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from registry import Repo
from router.cluster import jetstream
from router.cluster.jetstream import STREAM, Arrival, NatsSession, subject_of, token
from router.events import Event
from router.storage import Inbox, KVTable

log = logging.getLogger(__name__)

RECOVERY_WINDOW = 5.0  # seconds within which all receivers are back after an outage
MAX_HOLD = 60.0
BATCH_SIZE = 200
ACK_WAIT = 10.0
PULL_TIMEOUT = 5.0
SHORT_PULL_TIMEOUT = 0.2  # while events are held, so that they are released soon
CHECK_EVERY = 60.0


class Consumer:
    def __init__(self, inbox: Inbox, seat_id: str, repo: Repo, since: float) -> None:
        self._inbox, self._repo, self._since = inbox, repo, since
        self._name = f"{seat_id}_{token(repo)}"  # NATS 2.9 allows a consumer one subject only
        self._held = KVTable(inbox.db, f"arriving {repo.key}", Arrival)
        self._next: int | None = None  # the delivery that we expect; None while some may be missing
        self._first_late = self._last_late = float("-inf")

    async def run(self, session: NatsSession) -> None:
        await self._ensure_consumer(session)
        pull = await session.js.pull_subscribe_bind(self._name, STREAM)
        self._next, checked = None, time.monotonic()
        if self._held.items():
            self._start_holding()
        try:
            while True:
                if self._next is None:
                    await self._release_held(session)
                elif time.monotonic() - checked > CHECK_EVERY:  # pulls from a consumer that is gone get no answer
                    checked, _ = time.monotonic(), await session.js.consumer_info(STREAM, self._name)
                timeout = SHORT_PULL_TIMEOUT if self._next is None else PULL_TIMEOUT
                await self._store(session, await _fetch(pull, timeout))
        finally:
            await session.unsubscribe(pull)

    async def _store(self, session: NatsSession, messages: list[Msg]) -> None:
        if not messages:
            return
        arrivals = [await jetstream.unpack(session, message) for message in messages]
        for message in messages:
            in_turn = message.metadata.sequence.consumer == self._next and message.metadata.num_delivered == 1
            self._next = message.metadata.sequence.consumer + 1 if in_turn else None
        if any(arrival.late for arrival in arrivals):
            self._start_holding()
        with self._inbox.db.transaction():
            if self._next is None:
                for message, arrival in zip(messages, arrivals, strict=True):
                    self._held.put(f"{message.metadata.sequence.stream:020} {arrival.event.key}", arrival)
            else:
                self._accept([arrival.event for arrival in arrivals])
        for message in messages:
            await message.ack()

    async def _release_held(self, session: NatsSession) -> None:
        """Move the held events into the inbox, in order, once no earlier one can still arrive."""
        now = time.monotonic()
        recovering = now - self._first_late < MAX_HOLD
        if recovering and now - self._last_late < RECOVERY_WINDOW:
            return
        info = await session.js.consumer_info(STREAM, self._name)
        if info.delivered and not info.num_ack_pending and not (recovering and info.num_pending):
            with self._inbox.db.transaction():
                self._accept(_in_order(self._held.values()))
                self._held.clear()
            self._next, self._first_late = info.delivered.consumer_seq + 1, float("-inf")

    def _start_holding(self) -> None:
        self._next, self._last_late = None, time.monotonic()
        if self._first_late < 0:
            self._first_late = self._last_late

    def _accept(self, events: list[Event]) -> None:
        for event in events:
            self._inbox.event_log.take_back(event.key)
        self._inbox.accept(events)

    async def _ensure_consumer(self, session: NatsSession) -> None:
        try:
            await session.js.consumer_info(STREAM, self._name)
        except NotFoundError:
            config = ConsumerConfig(
                durable_name=self._name,
                filter_subject=subject_of(self._repo),
                deliver_policy=DeliverPolicy.BY_START_TIME,
                opt_start_time=datetime.fromtimestamp(self._since, UTC),
                ack_wait=ACK_WAIT,
                inactive_threshold=session.keep or None,
            )
            await session.js.add_consumer(STREAM, config)
        log.info("following %s", self._repo)


def _in_order(arrivals: list[Arrival]) -> list[Event]:
    """Return the events in the stream's order, with the late ones merged in by the time they were received.

    The receivers' clocks may differ, so they decide nothing else.
    """
    late = sorted((arrival for arrival in arrivals if arrival.late), key=attrgetter("at"))
    on_time = (arrival for arrival in arrivals if not arrival.late)
    return [arrival.event for arrival in heapq.merge(on_time, late, key=attrgetter("at"))]


async def _fetch(pull: JetStreamContext.PullSubscription, timeout: float) -> list[Msg]:
    """Pull the next messages. Ask for several only if they are waiting, since a batch may wait to be filled."""
    messages: list[Msg] = []
    try:
        messages += await pull.fetch(1, timeout)
        if waiting := messages[0].metadata.num_pending:
            messages += await pull.fetch(min(waiting, BATCH_SIZE), 1)
    except TimeoutError:
        pass
    return messages
