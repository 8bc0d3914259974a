"""Runs write-back, under `serve` or once after a poll, and looks up the CI that the status comments show."""

import logging
from collections.abc import Callable

from registry import Ref
from registry.files import try_lock
from router import clock
from router.app import App
from router.dispatch.feedback import Ci
from router.dispatch.scheduler import PeriodicTask
from router.errors import RouterError
from router.forges.writing import CiState
from router.outbound.posts import connect
from router.reporting.commands import CommandAnswers
from router.reporting.status import StatusComments

log = logging.getLogger(__name__)

CI_TIMEOUT = 10.0  # for all the look-ups of one round
CI_SOONEST = 15.0
# For how many seconds after a push or a failure the CI is asked about again, ever more rarely. It may yet start, end
# or be run again, and only its failure is an event.
CI_WATCHED_FOR: dict[CiState | None, float] = {None: 3600, "none": 300, "running": 6 * 3600, "failed": 3600}


class WriteBack:
    def __init__(self, app: App) -> None:
        self._app, self._comments = app, StatusComments(app)
        self._answers = CommandAnswers(app, self._comments)
        self._is_on = app.config.writes_back
        self._ci_version: object = None
        self._ci_due = 0.0

    def tasks(self) -> list[PeriodicTask]:
        """Return the work for `serve`. Questions are settled by comment even with write-back off."""
        status = [PeriodicTask(2, self.update_status), PeriodicTask(2, self.look_up_ci)] if self._is_on else []
        return [PeriodicTask(1, self.answer_commands), *status]

    def run_once(self) -> None:
        self.answer_commands()
        if self._is_on:
            self.update_status()  # CI is looked up only for what has a status comment
            self.look_up_ci()
            self.update_status()

    def answer_commands(self) -> None:
        if self._app.feedback.commands.keys():
            self._alone("commands", self._answers.run)
            self._app.outbound.start()

    def update_status(self) -> None:
        self._alone("status", self._comments.sweep)

    def look_up_ci(self) -> None:
        """Ask about each open pull request whose CI may have changed. This blocks on the network."""
        app, deadline = self._app, clock.monotonic() + CI_TIMEOUT
        if (version := app.runs.version()) == self._ci_version and clock.now() < self._ci_due:
            return
        due = {ref: self._ci_due_at(ref) for ref in self._comments.refs()}
        for ref in sorted(due, key=due.__getitem__):
            if due[ref] <= clock.now() and clock.monotonic() < deadline:
                self._look_up(ref, deadline)
        self._ci_version, self._ci_due = version, min(due.values(), default=float("inf"))

    def _ci_due_at(self, ref: Ref) -> float:
        item, known = self._app.inbox.item_cache.seen(ref).item, self._app.feedback.ci.get(ref.key)
        if not item.pull or item.state in ("closed", "merged") or self._app.posts.level(ref.repo) == "off":
            return float("inf")
        if not known or known.head != (item.head or ""):
            return 0
        age = known.asked_at - known.first_asked_at
        return known.asked_at + max(CI_SOONEST, age / 4) if age < CI_WATCHED_FOR.get(known.state, 0) else float("inf")

    def _look_up(self, ref: Ref, deadline: float) -> None:
        app, now = self._app, clock.now()
        head, known = app.inbox.item_cache.seen(ref).item.head or "", app.feedback.ci.get(ref.key)
        known = known if known and known.head == head else Ci(head, None, now, now)
        try:
            with connect(app.config, app.inbox.db, ref.repo) as writer:
                writer.client.connection.deadline = deadline
                state: CiState | None = writer.ci_state(writer.api.pull(ref).topic)
        except RouterError as error:
            log.warning("cannot look up the CI of %s: %s", ref, error)
            state = known.state
        app.feedback.ci.put(ref.key, Ci(head, state, known.first_asked_at, now))

    def _alone(self, name: str, work: Callable[[], None]) -> None:
        """Do the work, unless a `poll` beside `serve` is doing it."""
        with try_lock(self._app.home.folder("outbound") / f"{name}.lock") as taken:
            if taken:
                work()
