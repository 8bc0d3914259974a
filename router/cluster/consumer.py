"""The seat's side: one durable consumer for a repository, whose events go into the inbox in order.

A message is acknowledged once it is committed, to a waiting room if need be. It waits there while earlier ones may be
missing: messages that were sent to us and never arrived, or what other receivers kept while NATS was away.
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

REGROUP = 5.0  # within which all receivers are back after an outage
LONGEST_HOLD = 60.0
AT_ONCE = 200
ACK_WAIT = 10.0
PULL_LASTS, GLANCE, CHECK_EVERY = 5.0, 0.2, 60.0


class Consumer:
    def __init__(self, inbox: Inbox, seat_id: str, repo: Repo, since: float) -> None:
        self._inbox, self._repo, self._since = inbox, repo, since
        self._name = f"{seat_id}_{token(repo)}"  # NATS 2.9 allows a consumer one subject only
        self._room = KVTable(inbox.db, f"arriving {repo.key}", Arrival)
        self._next: int | None = None  # the delivery that we expect; None while some may be missing
        self._first_late = self._last_late = float("-inf")

    async def run(self, session: NatsSession) -> None:
        await self._ensure_consumer(session)
        pull = await session.js.pull_subscribe_bind(self._name, STREAM)
        self._next, checked = None, time.monotonic()
        if self._room.items():
            self._note_late()
        try:
            while True:
                if self._next is None:
                    await self._regain_order(session)
                elif time.monotonic() - checked > CHECK_EVERY:  # pulls from a consumer that is gone get no answer
                    checked, _ = time.monotonic(), await session.js.consumer_info(STREAM, self._name)
                await self._take(session, await _fetch(pull, GLANCE if self._next is None else PULL_LASTS))
        finally:
            await session.leave(pull)

    async def _take(self, session: NatsSession, messages: list[Msg]) -> None:
        if not messages:
            return
        arrivals = [await jetstream.unpack(session, message) for message in messages]
        for message in messages:
            in_turn = message.metadata.sequence.consumer == self._next and message.metadata.num_delivered == 1
            self._next = message.metadata.sequence.consumer + 1 if in_turn else None
        if any(arrival.late for arrival in arrivals):
            self._note_late()
        with self._inbox.db.transaction():
            if self._next is None:
                for message, arrival in zip(messages, arrivals, strict=True):
                    self._room.put(f"{message.metadata.sequence.stream:020} {arrival.event.key}", arrival)
            else:
                self._admit([arrival.event for arrival in arrivals])
        for message in messages:
            await message.ack()

    async def _regain_order(self, session: NatsSession) -> None:
        now = time.monotonic()
        regrouping = now - self._first_late < LONGEST_HOLD
        if regrouping and now - self._last_late < REGROUP:
            return
        info = await session.js.consumer_info(STREAM, self._name)
        if info.delivered and not info.num_ack_pending and not (regrouping and info.num_pending):
            with self._inbox.db.transaction():
                self._admit(_in_order(self._room.values()))
                self._room.clear()
            self._next, self._first_late = info.delivered.consumer_seq + 1, float("-inf")

    def _note_late(self) -> None:
        self._next, self._last_late = None, time.monotonic()
        if self._first_late < 0:
            self._first_late = self._last_late

    def _admit(self, events: list[Event]) -> None:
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
    """The stream's order stands. The receivers' clocks, which may differ, only place what came late."""
    late = sorted((arrival for arrival in arrivals if arrival.late), key=attrgetter("at"))
    prompt = (arrival for arrival in arrivals if not arrival.late)
    return [arrival.event for arrival in heapq.merge(prompt, late, key=attrgetter("at"))]


async def _fetch(pull: JetStreamContext.PullSubscription, timeout: float) -> list[Msg]:
    """Asks for more than one only when they are there: a batch may wait to be filled."""
    messages: list[Msg] = []
    try:
        messages += await pull.fetch(1, timeout)
        if waiting := messages[0].metadata.num_pending:
            messages += await pull.fetch(min(waiting, AT_ONCE), 1)
    except TimeoutError:
        pass
    return messages
