"""GitHub's webhooks."""

from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from router.config.settings import Forge
from router.events import Event
from router.forges import keys
from router.forges.building import Topic, unused
from router.forges.decoding import Time, decode, need, repo_at, seconds
from router.forges.github_checks import CheckRun, CheckSuite, WorkflowRun
from router.forges.hooks import Envelope, ItemHook, status_event
from router.forges.objects import Repository, Review, User, login


def parse(name: str, forge: Forge, headers: Mapping[str, str], payload: bytes) -> list[Event]:
    return [_event(name, forge, need(headers.get("x-github-event"), "X-GitHub-Event"), payload)]


def _event(name: str, forge: Forge, kind: str, payload: bytes) -> Event:
    match kind:
        case "issues" | "pull_request":
            hook = decode(payload, ItemHook)
            return hook.change(hook.topic(name, forge), kind)
        case "issue_comment" | "pull_request_review_comment":
            hook = decode(payload, ItemHook)
            return hook.commented(hook.topic(name, forge), kind)
        case "pull_request_review":
            review = decode(payload, _ReviewHook)
            return review.event(review.topic(name, forge))
        case "check_run" | "check_suite" | "workflow_run":
            ci = decode(payload, _CheckHook)
            return need(ci.check_run or ci.check_suite or ci.workflow_run, kind).event(ci.origin(name, forge), ci.actor)
        case "status":
            return status_event(name, forge, payload)
        case "repository":
            return decode(payload, _RepositoryHook).event(name, forge)
    return decode(payload, Envelope).unused(name, forge, kind)


class _CheckHook(Envelope):
    check_run: CheckRun | None = None
    check_suite: CheckSuite | None = None
    workflow_run: WorkflowRun | None = None


class _Former(Struct):
    value: str | None = field(name="from", default=None)


class _ReviewChanges(Struct):
    body: _Former | None = None


class _ReviewHook(ItemHook):
    review: Review | None = None
    changes: _ReviewChanges | None = None

    def event(self, topic: Topic) -> Event:
        review = need(self.review, "review")
        match self.action:
            case "submitted":
                return review.event(topic)
            case "edited" if self.changes and not self.changes.body:  # sent along with `submitted`, in either order
                return topic.ignored("the review's text did not change", self.actor)
            case "edited":
                return review.event(topic, edit=True, editor=self.actor)
            case "dismissed":
                return topic.ignored("the review is dismissed", self.actor)
        return topic.ignored(unused("pull_request_review", self.action), self.actor)


class _Owner(Struct):
    user: User | None = None
    organization: User | None = None


class _Transfer(Struct):
    former: _Owner = field(name="from")


class _Rename(Struct):
    name: _Former


class _Move(Struct):
    owner: _Transfer | None = None
    repository: _Rename | None = None

    def former_path(self, path: str) -> str:
        owner, _, name = path.partition("/")
        if self.owner:
            owner = login(self.owner.former.organization or self.owner.former.user)
        if self.repository:
            name = self.repository.name.value or ""
        return f"{owner}/{name}"


class _DatedRepository(Repository):
    updated_at: Time = None


class _RepositoryHook(Envelope):
    repository: _DatedRepository | None = None
    changes: _Move | None = None

    def event(self, name: str, forge: Forge) -> Event:
        if self.action not in ("renamed", "transferred"):
            return self.unused(name, forge, "repository")
        origin, at = self.origin(name, forge), seconds(need(self.repository, "repository").updated_at)
        old = repo_at(forge, need(self.changes, "changes").former_path(origin.repo.path))
        if old == origin.repo:
            return origin.ignored("the repository's name is the same, but for letter case", self.actor)
        event = origin.event(
            keys.move(old, origin.repo, at), "moved", self.actor, at, f"{forge.web}/{origin.repo.path}"
        )
        return replace(event, moved_from=old)
