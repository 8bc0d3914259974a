"""GitLab's issues, merge requests, notes and pipelines. Each struct reads both a webhook's spelling and the API's."""

import re

from msgspec import UNSET, Struct, UnsetType

from registry.refs import Ref
from router.events import Check, Event, Item, State
from router.forges import keys
from router.forges.building import Origin, Topic, Words
from router.forges.decoding import Id, Name, Number, Time, seconds

_STATES: dict[str | None, State] = {
    "opened": "open",
    "reopened": "open",
    "locked": "open",
    "closed": "closed",
    "merged": "merged",
}
_MERGE_REQUEST_REF = re.compile(r"refs/merge-requests/([1-9][0-9]{0,17})/(head|merge|train)")


class User(Struct):
    id: Id | None = None
    username: Name = ""


def login(user: User | None) -> str:
    return user.username if user else ""


class Label(Struct):
    title: str


def titles(labels: list[Label | str] | None) -> tuple[str, ...]:
    return tuple(label if isinstance(label, str) else label.title for label in labels or ())


class Commit(Struct):
    id: Name | None = None


class Issue(Struct):
    """An issue or a merge request."""

    iid: Number
    title: str | None = None
    description: str | UnsetType | None = UNSET
    state: str | None = None
    author: User | None = None
    author_id: Id | None = None
    url: str | None = None
    web_url: str | None = None
    labels: list[Label | str] | None = None
    created_at: Time = None
    updated_at: Time = None
    closed_at: Time = None
    merged_at: Time = None
    source_branch: str | None = None
    target_branch: str | None = None
    source_project_id: Id | None = None
    target_project_id: Id | None = None
    sha: Name | None = None
    last_commit: Commit | None = None

    def topic(self, origin: Origin, pull: bool = False) -> Topic:
        projects = (self.source_project_id, self.target_project_id)
        item = Item(
            pull=pull,
            updated_at=seconds(self.updated_at),
            title=self.title,
            body=None if self.description is UNSET else self.description or "",
            author=login(self.author) or None,
            url=self.web_url or self.url,
            state=_STATES.get(self.state),
            labels=None if self.labels is None else titles(self.labels),
            branch=self.source_branch,
            base=self.target_branch,
            head=self.last_commit.id if self.last_commit else self.sha,
            fork=None if None in projects else projects[0] != projects[1],
        )
        return Topic(origin, Ref(origin.repo, self.iid, merge_request=pull), item)


class Position(Struct):
    new_path: str | None = None
    old_path: str | None = None
    new_line: Id | None = None
    old_line: Id | None = None


class Note(Struct):
    id: Id
    note: str | None = None
    body: str | None = None
    author: User | None = None
    system: bool | None = None
    url: str | None = None
    created_at: Time = None
    updated_at: Time = None
    position: Position | None = None

    def event(self, topic: Topic, edit: bool | None = None) -> Event:
        """Where no webhook says whether this is an edit, its times do. GitLab never names the editor."""
        if self.system:
            return topic.ignored("the note is GitLab's own", login(self.author))
        created, updated = seconds(self.created_at), seconds(self.updated_at)
        words = Words(
            id=self.id,
            text=self.note or self.body or "",
            actor=login(self.author),
            at=updated or created,
            url=self.url or (topic.item.url and f"{topic.item.url}#note_{self.id}"),
            edit=0 < created < updated if edit is None else edit,
        )
        place = self.position or Position()
        if path := place.new_path or place.old_path:
            return topic.inline_comment(words, path, place.new_line or place.old_line)
        return topic.comment(words)


class Pipeline(Struct):
    """The API's list of pipelines leaves out `finished_at`, which the key needs: fetch the one pipeline."""

    id: Id
    status: str
    sha: Name = ""
    source_sha: Name | None = None
    ref: str | None = None
    name: str | None = None
    url: str | None = None
    web_url: str | None = None
    finished_at: Time = None
    updated_at: Time = None

    def event(
        self,
        origin: Origin,
        merge_request: int | None = None,
        actor: str = "",
        text: str = "",
        parent: int | None = None,
    ) -> Event:
        """A child pipeline is one more report of its parent's run, which it may well fail too."""
        named = _MERGE_REQUEST_REF.fullmatch(self.ref or "")
        number = merge_request or (int(named[1]) if named else None)
        # A merged-results pipeline runs on a commit of its own, and a hook looks the same for any other of an MR.
        maybe_merged = named[2] != "head" if named else number is not None
        head = self.source_sha or ("" if maybe_merged else self.sha)
        check = Check(
            name=self.name or "pipeline",
            sha=head,
            ran_on="" if head else self.sha,
            reporter=f"pipeline:{self.id}" if parent else "pipeline",
            conclusion="failure" if self.status == "failed" else self.status,
            pulls=(Ref(origin.repo, number, merge_request=True),) if number else (),
            job=str(self.id),
        )
        subject = keys.run_subject(origin.repo, "pipeline", parent or self.id)
        at = seconds(self.finished_at or self.updated_at)
        return origin.checked(
            subject, check, attempt=str(at), at=at, url=self.web_url or self.url, actor=actor, text=text
        )
