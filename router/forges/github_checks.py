"""GitHub's three reports of one CI run: the check run, its suite and its workflow."""

from msgspec import Struct

from registry.refs import Ref
from router.events import Check, Event
from router.forges import keys
from router.forges.building import Origin
from router.forges.decoding import Id, Name, Number, Time, seconds


class _Link(Struct):
    url: str | None = None


class _Side(Struct):
    repo: _Link | None = None


class _Pull(Struct):
    number: Number
    head: _Side | None = None
    base: _Side | None = None

    def is_in(self, origin: Origin) -> bool:
        """GitHub also lists pull requests from this branch into other repositories, under their numbers there."""
        url = self.base and self.base.repo and self.base.repo.url
        return not url or self.base == self.head or url.lower().endswith(f"/{origin.repo.path.lower()}")


class _Named(Struct):
    id: Id | None = None
    name: str | None = None


class _Output(Struct):
    title: str | None = None
    summary: str | None = None


class _Report(Struct):
    id: Id
    head_sha: Name
    status: str | None = None
    conclusion: str | None = None
    html_url: str | None = None
    pull_requests: list[_Pull | None] | None = None

    def _check(self, origin: Origin, name: str, reporter: str, started_at: float = 0) -> Check:
        pulls = (Ref(origin.repo, pull.number) for pull in self.pull_requests or () if pull and pull.is_in(origin))
        # A run that is started again keeps its old conclusion for a while.
        conclusion = self.conclusion if self.status in (None, "completed") else self.status
        return Check(
            name=name,
            sha=self.head_sha,
            reporter=reporter,
            conclusion=conclusion or "unfinished",
            pulls=tuple(pulls),
            started_at=started_at,
            job=str(self.id),
        )


class CheckRun(_Report):
    name: str = "check"
    started_at: Time = None
    completed_at: Time = None
    check_suite: _Named | None = None
    output: _Output | None = None

    def event(self, origin: Origin, actor: str = "") -> Event:
        suite = self.check_suite.id if self.check_suite else None
        subject = keys.run_subject(origin.repo, "suite" if suite else "check", suite or self.id)
        check = self._check(origin, self.name, f"check:{self.name}", seconds(self.started_at))
        at, output = seconds(self.completed_at), self.output or _Output()
        text = "\n".join(filter(None, (output.title, output.summary)))
        return origin.checked(
            subject, check, attempt=f"{self.id}/{at}", at=at, url=self.html_url, actor=actor, text=text
        )


class CheckSuite(_Report):
    app: _Named | None = None
    updated_at: Time = None

    def event(self, origin: Origin, actor: str = "") -> Event:
        subject, at = keys.run_subject(origin.repo, "suite", self.id), seconds(self.updated_at)
        check = self._check(origin, (self.app.name if self.app else None) or "checks", "suite")
        return origin.checked(subject, check, attempt=str(at), at=at, url=self.html_url, actor=actor)


class WorkflowRun(_Report):
    name: str | None = None
    check_suite_id: Id | None = None
    run_attempt: Id | None = None
    updated_at: Time = None

    def event(self, origin: Origin, actor: str = "") -> Event:
        suite, at = self.check_suite_id, seconds(self.updated_at)
        subject = keys.run_subject(origin.repo, "suite" if suite else "workflow", suite or self.id)
        check = self._check(origin, self.name or "workflow", "workflow")
        attempt = f"{self.id}/{self.run_attempt or at}"
        return origin.checked(subject, check, attempt=attempt, at=at, url=self.html_url, actor=actor)
