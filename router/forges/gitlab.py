"""GitLab's webhooks."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from router.config.settings import Forge
from router.events import Event
from router.forges.building import Origin, Topic, ignored, unused
from router.forges.decoding import Id, Name, Number, decode, need, repo_at, seconds
from router.forges.gitlab_objects import Issue, Label, Note, Pipeline, User, login, titles


def parse(name: str, forge: Forge, headers: Mapping[str, str], payload: bytes) -> list[Event]:
    envelope = decode(payload, _Envelope)
    kind, actor = need(envelope.object_kind or envelope.event_name, "object_kind"), login(envelope.user)
    origin = envelope.origin(name, forge)
    match kind:
        case "issue" | "merge_request":
            return decode(payload, _ItemHook).events(need(origin, "project"), kind)
        case "work_item" if origin:  # an epic belongs to no project
            return decode(payload, _ItemHook).events(origin, kind)
        case "note":
            return [decode(payload, _NoteHook).event(origin) if origin else ignored(name, _ELSEWHERE, actor)]
        case "pipeline":
            return [decode(payload, _PipelineHook).event(need(origin, "project"))]
    reason = "a job's failure is told with its pipeline's" if kind == "build" else unused(kind)
    actor = actor or envelope.user_username or ""
    return [origin.ignored(reason, actor) if origin else ignored(name, reason, actor)]


_ELSEWHERE = "the note is on neither an issue nor a merge request"


class _Project(Struct):
    path_with_namespace: Name
    id: Id | None = None


class _Envelope(Struct):
    object_kind: str | None = None
    event_name: str | None = None
    project: _Project | None = None
    project_id: Id | None = None
    user: User | None = None
    user_username: Name | None = None

    def origin(self, name: str, forge: Forge) -> Origin | None:
        if not self.project:
            return None
        return Origin(
            name, repo_at(forge, self.project.path_with_namespace), str(self.project.id or self.project_id or "")
        )


def _with_author(issue: Issue, user: User | None) -> Issue:
    """A hook gives the author's id alone, which tells us the name only when it is the author who acts."""
    return replace(issue, author=user) if user and user.id and user.id == issue.author_id else issue


class _Attributes(Issue):
    action: str | None = None
    oldrev: Name | None = None


class _Changed(Struct):
    pass


class _LabelChange(Struct):
    previous: list[Label | str] | None = None
    current: list[Label | str] | None = None


class _Changes(Struct):
    title: _Changed | None = None
    description: _Changed | None = None
    target_branch: _Changed | None = None
    labels: _LabelChange | None = None


class _ItemHook(Struct):
    object_attributes: _Attributes
    user: User | None = None
    labels: list[Label | str] | None = None
    changes: _Changes | None = None

    def events(self, origin: Origin, kind: str) -> list[Event]:
        issue, actor = self.object_attributes, login(self.user)
        topic = self._snapshot().topic(origin, pull=kind == "merge_request")
        match issue.action:
            case "open":
                return [topic.changed("opened", actor, seconds(issue.created_at))]
            case "close":
                return [topic.changed("closed", actor, seconds(issue.closed_at))]
            case "merge":
                return [topic.changed("merged", actor, seconds(issue.merged_at))]
            case "reopen":
                return [topic.changed("reopened", actor)]
            case "approval" | "approved":
                return [topic.review_hint("approved", "", actor, topic.item.updated_at)]
            case "update":
                return self._updates(topic, actor) or [
                    topic.ignored("the update changes nothing that is routed", actor)
                ]
        return [topic.ignored(unused(kind, issue.action or "test"), actor)]

    def _snapshot(self) -> Issue:
        issue = self.object_attributes
        if issue.labels is None:
            changed = self.changes.labels if self.changes else None
            issue = replace(issue, labels=changed.current if changed and self.labels is None else self.labels)
        return replace(issue, author=self.user) if issue.action == "open" else _with_author(issue, self.user)

    def _updates(self, topic: Topic, actor: str) -> list[Event]:
        changes, events = self.changes or _Changes(), []
        if changes.title or changes.description or changes.target_branch:
            events.append(topic.changed("edited", actor))
        if changes.labels:
            before = set(titles(changes.labels.previous))
            events.append(topic.relabeled(actor, tuple(t for t in titles(changes.labels.current) if t not in before)))
        if self.object_attributes.oldrev:
            events.append(topic.changed("pushed", actor))
        return events


class _HookNote(Note):
    action: str | None = None  # none before GitLab 16.11


class _NoteHook(Struct):
    object_attributes: _HookNote
    user: User | None = None
    issue: Issue | None = None
    merge_request: Issue | None = None

    def event(self, origin: Origin) -> Event:
        if not (issue := self.merge_request or self.issue):
            return origin.ignored(_ELSEWHERE, login(self.user))
        topic = _with_author(issue, self.user).topic(origin, pull=self.merge_request is not None)
        note = replace(self.object_attributes, author=self.user)
        if note.action not in (None, "create", "update"):
            return topic.ignored(unused("note", note.action), login(self.user))
        return note.event(topic, edit=note.action == "update" if note.action else None)


class _MergeRequest(Struct):
    iid: Number
    target_project_id: Id | None = None


class _Job(Struct):
    name: str = ""
    status: str | None = None
    allow_failure: bool | None = None


class _Upstream(Struct):
    pipeline_id: Id | None = None


class _HookPipeline(Pipeline):
    source: str | None = None


class _PipelineHook(Struct):
    object_attributes: _HookPipeline
    source_pipeline: _Upstream | None = None
    user: User | None = None
    merge_request: _MergeRequest | None = None
    builds: list[_Job] | None = None

    def event(self, origin: Origin) -> Event:
        failed = sorted(job.name for job in self.builds or () if job.status == "failed" and not job.allow_failure)
        text = f"Failed jobs: {', '.join(failed)}" if failed else ""
        request = self.merge_request
        # A fork's pipeline names a merge request of the project that it was forked from.
        if request and origin.repo_id and request.target_project_id not in (None, int(origin.repo_id)):
            return origin.ignored("the pipeline is for a merge request of another project", login(self.user))
        pipeline = self.object_attributes
        upstream = self.source_pipeline if pipeline.source == "parent_pipeline" else None
        parent = upstream.pipeline_id if upstream else None
        return pipeline.event(origin, request.iid if request else None, login(self.user), text, parent)
