"""The connection to NATS, on an event loop and a thread of its own, for callers that have neither."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from registry import StoreError
from router.config.settings import Cluster
from router.errors import RouterError
from router.seats.dialing import FAULTS, dial, in_words
from router.seats.layout import TIMEOUT, Session, lay_out, open_session

log = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[Session], Coroutine[Any, Any, None]]
PAUSE = 0.25
DIAL_ANEW_AFTER = 20.0  # a node may be up, yet cut off from the others


class Away(RouterError):
    """NATS cannot be reached, or cannot serve us now."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"NATS is away: {cause}")


class Link:
    def __init__(self, settings: Cluster, keep: float) -> None:
        self._settings, self._keep = settings, keep
        self._session: Session | None = None
        self._dialing, self._lost = asyncio.Lock(), asyncio.Event()
        self._kept = False  # `staying` does the dialing, and nobody else need wait for it
        self._laid_out = False
        self._tasks: list[asyncio.Task[None]] = []
        self._fault = ""
        self.troubled_at = float("-inf")
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="nats", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[Session], Awaitable[T]]) -> T:
        """From any other thread. Raises Away."""
        if self.loop.is_closed():
            raise Away("this seat has left the cluster")
        return self._wait_for(self._call(work))

    @contextmanager
    def staying(self, *jobs: Job) -> Iterator[None]:
        """Within this block, keep a connection and, while there is one, the jobs."""
        self._kept = True
        task = self._wait_for(_started(self._stay(jobs)))
        try:
            yield
        finally:
            self._wait_for(_ended([task, *self._tasks]))

    def close(self) -> None:
        if self.loop.is_closed():
            return
        self._wait_for(self.loop.shutdown_default_executor())
        self._wait_for(self._drop())
        self._wait_for(_ended(asyncio.all_tasks(self.loop)))
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def add(self, job: Job, session: Session) -> None:
        """From a job: run another for as long as this connection lasts."""
        self._tasks.append(asyncio.create_task(self._keep_up(job, session)))

    async def _keep_up(self, job: Job, session: Session) -> None:
        """Start the job again whenever it fails, and hang up on a server with which it never succeeds."""
        failing_since = time.monotonic()
        while True:
            started = time.monotonic()
            try:
                return await job(session)
            except (*FAULTS, RouterError, StoreError) as error:
                self._note(error)
            except Exception as error:  # noqa: BLE001 (a bug of ours must not take the seat out of the cluster)
                self._note(error, trace=True)
            if time.monotonic() - started > 3 * TIMEOUT:  # it had been working
                failing_since = time.monotonic()
            elif time.monotonic() - failing_since > DIAL_ANEW_AFTER:
                self._lost.set()
            await asyncio.sleep(PAUSE)

    async def _stay(self, jobs: tuple[Job, ...]) -> None:
        while True:
            try:
                await self._run(await self._open(), jobs)
            except (*FAULTS, RouterError) as error:
                self._note(error)
            await asyncio.sleep(PAUSE)

    async def _run(self, session: Session, jobs: tuple[Job, ...]) -> None:
        log.info("joined the cluster as %s", self._settings.seat)
        self._fault = ""
        self._tasks = []
        for job in (*jobs, self._mend_layout):
            self.add(job, session)
        try:
            await self._lost.wait()
        finally:
            await _ended(self._tasks)
        await self._drop()
        raise ConnectionError("the connection was lost")

    async def _mend_layout(self, session: Session) -> None:
        """NATS may have come back with empty disks."""
        await lay_out(session.client, self._keep)

    async def _call(self, work: Callable[[Session], Awaitable[T]]) -> T:
        if self._kept and (not self._session or self._lost.is_set()):
            raise Away(self._fault or "this seat has not joined yet")
        try:
            return await work(await self._open())
        except FAULTS as error:
            raise Away(in_words(error)) from error

    async def _open(self) -> Session:
        async with self._dialing:
            if self._session and not self._session.client.is_closed:
                return self._session
            self._session = None
            client = await dial(self._settings, self._closed)
            self._lost.clear()
            try:
                if not (self._kept and self._laid_out):
                    self._keep, self._laid_out = await lay_out(client, self._keep), True
                self._session = open_session(client, self._keep)
            finally:
                if not self._session:
                    await client.close()
            return self._session

    async def _closed(self) -> None:
        self._lost.set()

    async def _drop(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(*FAULTS):
                await asyncio.wait_for(session.client.close(), 1)

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def _note(self, error: Exception, trace: bool = False) -> None:
        if in_words(error) != self._fault or time.monotonic() - self.troubled_at > 60:
            log.warning("the cluster: %s", in_words(error), exc_info=trace)
        self._fault, self.troubled_at = in_words(error), time.monotonic()


async def _started(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    return asyncio.create_task(work)


async def _ended(tasks: Collection[asyncio.Task[Any]]) -> None:
    """nats-py swallows a cancellation here and there, so it is repeated."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=PAUSE)
