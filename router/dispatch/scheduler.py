"""The dispatcher's loop: plans what is new, and gives each conversation's delivery and each chore its turn."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from registry import Ref, Store, StoreError
from registry.files import try_lock
from router.dispatch.delivery import DeliveryWorker
from router.dispatch.planner import Planner
from router.errors import RouterError, StorageError, Wait
from router.home import Home
from router.storage import Inbox

log = logging.getLogger(__name__)

TICK = 0.25  # how soon we notice what another process wrote
GIVE_WAY = 2.0
WORKERS = 16
STUCK_AFTER = 60.0
FIRST_PAUSE, LONGEST_SHORT_PAUSE, LONGEST_PAUSE = 0.02, 0.5, 5.0


@dataclass
class PeriodicTask:
    """Work that comes round every so many seconds, and once at the start."""

    every: float
    run: Callable[[], object]
    due: float = 0.0
    running: Future[object] | None = None


@dataclass
class _Turn:
    newest: int  # the delivery that was last in line at this attempt
    attempt: Future[Wait | None] | None = None
    pause: float = 0.0
    due: float = 0.0
    soon: bool = False


class Dispatcher:
    """Only the process that holds the home's dispatch lock dispatches."""

    def __init__(
        self,
        home: Home,
        inbox: Inbox,
        store: Store,
        planner: Planner,
        worker: DeliveryWorker,
        tasks: Sequence[PeriodicTask],
    ) -> None:
        self._home, self._inbox, self._store = home, inbox, store
        self._planner, self._worker, self._tasks = planner, worker, tasks
        self._turns: dict[Ref, _Turn] = {}
        self._versions = (-1, -1)
        self._nudged = False
        self._stopping = threading.Event()
        self._stepped_at = time.monotonic()
        self._locked_out = False
        self._fault: str | None = None  # why the latest step failed

    def run(self) -> None:
        """Until `stop`. What is in flight then is finished."""
        while not self._stopping.is_set():
            try:
                self._inbox.db.check_files()
                with try_lock(self._home.dispatch_lock, TICK) as taken:
                    self._locked_out = not taken
                    if taken:
                        self._work_until(lambda _busy: self._stopping.is_set())
            except StorageError as error:
                self._back_off(error)

    def drain(self, timeout: float) -> None:
        """Do what is due, unless another process dispatches. Waits `patience` seconds for what is about to pass."""
        deadline = time.monotonic() + timeout

        def done(busy: bool) -> bool:
            return (not busy and (time.monotonic() > deadline or not self._expects())) or self._serve_waits()

        while True:
            with try_lock(self._home.dispatch_lock) as taken:
                if not taken:
                    return
                self._work_until(done, strict=True)
                if self._serve_waits():
                    return
            if self._inbox.db.outside_version() == self._versions[0]:  # else someone found the lock held just now
                return

    def nudge(self) -> None:
        """Something changed within this process: try again what waits."""
        self._nudged = True
        self._inbox.wakeup.set()

    def stop(self) -> None:
        self._stopping.set()
        self._inbox.wakeup.set()

    def is_stuck(self) -> bool:
        """Return True if no step has succeeded for long, or a suspended process keeps us from making one."""
        overdue = time.monotonic() - self._stepped_at > STUCK_AFTER
        return overdue or (self._locked_out and bool(suspended_holders(self._home.dispatch_lock)))

    def _back_off(self, error: Exception) -> bool:
        """Log the error unless it is the same as the last, and wait a second. Return True if we are to stop."""
        if str(error) != self._fault:
            log.error("cannot dispatch: %s", error)
        self._fault = str(error)
        return self._stopping.wait(1)

    def _work_until(self, done: Callable[[bool], bool], strict: bool = False) -> None:
        with (
            ThreadPoolExecutor(WORKERS, "courier") as workers,
            ThreadPoolExecutor(WORKERS, "chore") as helpers,
            closing(self._planner.enricher),
        ):
            while True:
                self._give_way()
                self._inbox.wakeup.clear()
                try:
                    more = self._step(workers, helpers)
                except (RouterError, StoreError) as error:
                    if strict:
                        raise
                    more = self._back_off(error)
                if done(more or self._busy() or self._planner.enricher.is_waiting()):
                    return
                self._inbox.wakeup.wait(0 if more else self._time_to_next())

    def _give_way(self) -> None:
        """A forge waits ten seconds and never tries again, while an event on disk can wait. So accepting goes first."""
        deadline = time.monotonic() + GIVE_WAY
        while (left := self._inbox.rush_left()) > 0 and time.monotonic() < deadline:
            time.sleep(left)

    def _step(self, workers: ThreadPoolExecutor, helpers: ThreadPoolExecutor) -> bool:
        self._inbox.db.check_files()
        versions = (self._inbox.db.outside_version(), self._store.refresh())
        changed = self._nudged or versions != self._versions
        self._nudged, self._versions = False, versions
        more = self._planner.run(changed)
        self._collect(changed)
        self._send_out(workers)
        self._start_tasks(helpers)
        self._stepped_at, self._fault = time.monotonic(), None
        return more

    def _collect(self, changed: bool) -> None:
        """Take in the finished attempts. A change from outside may be what a conversation waited for."""
        now = time.monotonic()
        for conversation, turn in list(self._turns.items()):
            if turn.attempt and turn.attempt.done():
                attempt, turn.attempt = turn.attempt, None
                if (wait := _outcome(attempt)) is None:
                    del self._turns[conversation]
                    continue
                longest = LONGEST_SHORT_PAUSE if wait.soon else max(LONGEST_PAUSE, len(self._turns) / 4)
                turn.pause, turn.soon = min(longest, max(FIRST_PAUSE, turn.pause * 2)), wait.soon
                turn.due = now + turn.pause
            if changed:
                turn.pause, turn.due = 0.0, min(turn.due, now + FIRST_PAUSE)

    def _send_out(self, workers: ThreadPoolExecutor) -> None:
        waiting = self._inbox.due()
        self._turns = {ref: turn for ref, turn in self._turns.items() if turn.attempt or ref in waiting}
        for conversation, newest in waiting.items():
            turn = self._turns.setdefault(conversation, _Turn(newest))
            if not turn.attempt and (newest != turn.newest or time.monotonic() >= turn.due):
                turn.newest, turn.attempt = newest, workers.submit(self._worker.deliver, conversation)
                turn.attempt.add_done_callback(lambda _: self._inbox.wakeup.set())

    def _start_tasks(self, helpers: ThreadPoolExecutor) -> None:
        for task in self._tasks:
            if task.running and task.running.done():
                _report(task.running)
                task.running = None  # not started again in this step, or a slow one would keep `drain` from ending
            elif not task.running and time.monotonic() >= task.due:
                task.due, task.running = time.monotonic() + task.every, helpers.submit(task.run)
                task.running.add_done_callback(lambda _: self._inbox.wakeup.set())

    def _serve_waits(self) -> bool:
        """One that has started since we took the lock. It could keep us busy for ever."""
        with try_lock(self._home.serve_lock, timeout=0.05) as free:  # `doctor` takes it for a moment too
            return not free

    def _busy(self) -> bool:
        return any(turn.attempt for turn in self._turns.values()) or any(task.running for task in self._tasks)

    def _expects(self) -> bool:
        return any(turn.soon for turn in self._turns.values())

    def _time_to_next(self) -> float:
        now = time.monotonic()
        return max(0.005, min([TICK, *(turn.due - now for turn in self._turns.values() if not turn.attempt)]))


def suspended_holders(lock: Path) -> list[int]:
    """Return the ids of the stopped processes that have this lock file open, as after Ctrl-Z."""
    import psutil  # slow to import, and rarely needed

    holders, path = [], str(lock.resolve())
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() == psutil.STATUS_STOPPED and any(file.path == path for file in process.open_files()):
                holders.append(process.pid)
    return holders


def _outcome(attempt: Future[Wait | None]) -> Wait | None:
    if error := attempt.exception():
        _report(attempt)
        return Wait(str(error))
    return attempt.result()


def _report(finished: "Future[object] | Future[Wait | None]") -> None:
    if error := finished.exception():
        log.error("%s", error, exc_info=None if isinstance(error, RouterError | StoreError) else error)
