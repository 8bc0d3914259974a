"""What the webhooks of GitHub and Gitea have in common."""

from msgspec import Struct

from router.config.settings import Forge
from router.events import Event
from router.forges.building import Origin, Topic, ignored, unused
from router.forges.decoding import Name, decode, need, repo_at, seconds
from router.forges.objects import Comment, Issue, Label, Repository, Status, User, login


class Envelope(Struct):
    """What any kind of delivery may have."""

    action: str | None = None
    repository: Repository | None = None
    sender: User | None = None

    @property
    def actor(self) -> str:
        return login(self.sender)

    def origin(self, name: str, forge: Forge) -> Origin:
        repository = need(self.repository, "repository")
        announces_renames = forge.kind == "github"
        return Origin(name, repo_at(forge, repository.full_name), "" if announces_renames else str(repository.id or ""))

    def unused(self, name: str, forge: Forge, kind: str) -> Event:
        reason = "a ping: the hook works" if kind == "ping" else unused(kind, self.action)
        if self.repository and self.repository.full_name:
            return self.origin(name, forge).ignored(reason, self.actor)
        return ignored(name, reason, self.actor)


class ItemHook(Envelope):
    """A delivery about an issue or a pull request."""

    issue: Issue | None = None
    pull_request: Issue | None = None
    comment: Comment | None = None
    label: Label | None = None
    is_pull: bool = False

    @property
    def subject(self) -> Issue:
        return need(self.pull_request or self.issue, "issue` or `pull_request")

    def topic(self, name: str, forge: Forge) -> Topic:
        return self.subject.topic(self.origin(name, forge), pull=self.is_pull or self.pull_request is not None)

    def change(self, topic: Topic, kind: str) -> Event:
        match self.action:
            case "opened":
                return topic.changed("opened", self.actor, seconds(self.subject.created_at))
            case "edited" | "reopened":
                return topic.changed("edited" if self.action == "edited" else "reopened", self.actor)
            case "synchronize" | "synchronized":
                return topic.changed("pushed", self.actor)
            case "closed":
                return self.subject.ending(topic, self.actor)
            case "labeled":
                return topic.relabeled(self.actor, (self.label.name,) if self.label else ())
            case "unlabeled" | "label_updated" | "label_cleared":
                return topic.relabeled(self.actor, ())
        return topic.ignored(unused(kind, self.action), self.actor)

    def commented(self, topic: Topic, kind: str) -> Event:
        comment = need(self.comment, "comment")
        match self.action:
            case "created":
                return comment.event(topic, edit=False)
            case "edited":
                return comment.event(topic, edit=True, editor=self.actor)
            case "deleted":
                return topic.comment_deleted(comment.event(topic).subject, self.actor)
        return topic.ignored(unused(kind, self.action), self.actor)


class _StatusHook(Status, kw_only=True):
    sha: Name


def status_event(name: str, forge: Forge, payload: bytes) -> Event:
    envelope, status = decode(payload, Envelope), decode(payload, _StatusHook)
    return status.event(envelope.origin(name, forge), status.sha, envelope.actor)
