"""GitHub's API, and that of GitHub Enterprise."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeVar

from msgspec import Struct, field

from registry.refs import Ref, Repo
from router.events import Check, Event
from router.forges import hooks
from router.forges.base import ChangedItem, Changes, FailedJob, ForgeError, HistoryEntry, Pull
from router.forges.building import Topic
from router.forges.decoding import Name, Number, Time, seconds
from router.forges.github.webhook import CheckRun, WorkflowRun
from router.forges.github_style.api import HOOK_EVENTS, GitHubStyleApi, Job, ListedComment, hook_settings
from router.forges.github_style.webhook import Comment, Issue, Label, Review, Status, User, login
from router.forges.http import Client, Query, stamp

T = TypeVar("T")
Dated = TypeVar("Dated", Issue, ListedComment)

_HOOK_EVENTS = (
    *HOOK_EVENTS,
    "pull_request_review",
    "pull_request_review_comment",
    "check_run",
    "check_suite",
    "workflow_run",
    "repository",
)
_PAGE = 100
_WEEK = 7 * 24 * 3600
_HISTORY_KINDS: dict[str, Any] = {
    kind: kind for kind in ("labeled", "unlabeled", "assigned", "closed", "merged", "reopened")
}
_CLOSES = """pullRequest(number: $number) {
  closingIssuesReferences(first: 50) { nodes { number repository { nameWithOwner } } }
}"""
_EDITS = """lastEditedAt
  timelineItems(last: 1, itemTypes: RENAMED_TITLE_EVENT) { nodes { ... on RenamedTitleEvent { createdAt } } }"""
_REWORDED = f"issueOrPullRequest(number: $number) {{ ... on Issue {{ {_EDITS} }} ... on PullRequest {{ {_EDITS} }} }}"


class _IssueEvent(Struct):
    event: str = ""
    actor: User | None = None
    created_at: Time = None
    label: Label | None = None
    assignee: User | None = None
    assigner: User | None = None  # the `actor` of an assignment may be its assignee
    issue: Issue | None = None


class GitHubApi(GitHubStyleApi):
    def open_items(self) -> Iterator[Topic]:
        for issue in self._list("issues", Issue, state="open"):
            if not issue.pull_request:
                yield issue.topic(self.origin)
        for pull in self._list("pulls", Issue, state="open"):
            yield pull.topic(self.origin, pull=True)

    def changes(self, since: float) -> Changes:
        listed, history = self._updated("issues", Issue, since, state="all"), self._history(since)
        pulls = self._pulls(since) if any(issue.pull_request for issue in listed) else {}
        changes = Changes([], [])
        for issue in listed:
            full = pulls.get(issue.number) or self._with_branches(issue)
            changes.items.append(self._changed(issue, full, history[issue.number]))
        comments = self._updated("issues/comments", ListedComment, since)
        changes.words.extend(
            comment.event(topic) for comment, topic in self._with_topics(comments, changes.items, since)
        )
        changes.words.extend(self._review_words(changes.items, since))
        return changes

    def pull(self, ref: Ref) -> Pull:
        pull = self._pull_request(ref.number)
        return Pull(pull.topic(self.origin, pull=True), None if pull.mergeable is None else not pull.mergeable)

    def checks(self, pull: Topic, since: float) -> list[Event]:
        sha = pull.item.head or ""
        checks = self._offered(f"commits/{sha}/check-runs", CheckRun, "check_runs")
        # A fine-grained token may not read check runs, but can be given those of Actions.
        runs = self._offered("actions/runs", WorkflowRun, "workflow_runs", head_sha=sha) if checks is None else checks
        statuses = self._offered(f"commits/{sha}/status", Status, "statuses") or ()
        return [*(run.event(self.origin) for run in runs or ()), *(one.event(self.origin, sha) for one in statuses)]

    def comments(self, topic: Topic) -> list[Event]:
        return [comment.event(topic) for comment in self._list(f"issues/{topic.ref.number}/comments", Comment)]

    def closes(self, pull: Ref) -> tuple[Ref, ...] | None:
        return closing_references(self.client, pull)

    def may_be_reworded(self, ref: Ref, after: float) -> bool:
        with suppress(ForgeError):
            at = reworded_at(self.client, ref)
            return at is None or at >= after
        return True

    def failed_job(self, check: Check, url: str) -> FailedJob | None:
        if check.reporter == "workflow":
            return self._first_failed(self._list(f"actions/runs/{check.job}/jobs", Job, "jobs"))
        if check.reporter == "status":
            return None
        suite = check.reporter == "suite"
        job = self._first_failed_check(check.job) if suite else check.job
        # A job of Actions has the id of its check run. Another app's check has no job.
        return self._first_failed([self.client.get(f"{self.url}/actions/jobs/{job}", Job)]) if job else None

    def install_hook(self, url: str, secret: str) -> bool:
        return hooks.install(self.client, f"{self.url}/hooks", url, hook_settings(url, secret, _HOOK_EVENTS), "PATCH")

    def _first_failed_check(self, suite: str) -> str:
        runs = self._list(f"check-suites/{suite}/check-runs", CheckRun, "check_runs")
        return next((str(run.id) for run in runs if run.event(self.origin).kind == "ci_failed"), "")

    def _list(self, path: str, shape: type[T], within: str = "", **query: Query) -> Iterator[T]:
        return self.client.pages(f"{self.url}/{path}", shape, within=within, per_page=_PAGE, **query)

    def _offered(self, path: str, shape: type[T], within: str, **query: Query) -> list[T] | None:
        return self.client.pages_if_offered(f"{self.url}/{path}", shape, within=within, per_page=_PAGE, **query)

    def _pulls(self, since: float) -> dict[int, Issue]:
        pulls = self._list("pulls", Issue, state="all", sort="updated", direction="desc")
        return {pull.number: pull for pull in takewhile(lambda pull: seconds(pull.updated_at) >= since, pulls)}

    def _updated(self, path: str, shape: type[Dated], since: float, **query: Query) -> list[Dated]:
        """List what changed, newest first: any change then alters page one, and none hides an entry as we page."""
        held = stamp(since // _WEEK * _WEEK)  # an ETag belongs to one URL
        entries = self._list(path, shape, "", sort="updated", direction="desc", since=held, **query)
        return list(takewhile(lambda entry: seconds(entry.updated_at) >= since, entries))

    def _history(self, since: float) -> dict[int, list[HistoryEntry]]:
        history = defaultdict(list)
        recent = takewhile(lambda entry: seconds(entry.created_at) >= since, self._list("issues/events", _IssueEvent))
        for entry in reversed(list(recent)):
            if entry.issue and (kind := _HISTORY_KINDS.get(entry.event)):
                label = entry.label.name if entry.label else ""
                actor, at = login(entry.assigner or entry.actor), seconds(entry.created_at)
                history[entry.issue.number].append(HistoryEntry(kind, actor, at, label, login(entry.assignee)))
        return history

    def _review_words(self, items: list[ChangedItem], since: float) -> Iterator[Event]:
        pulls = {changed.topic.ref: changed.topic for changed in items if changed.topic.item.pull}
        inline = defaultdict(list)
        for comment, topic in self._with_topics(self._updated("pulls/comments", ListedComment, since), items, since):
            pulls[topic.ref] = topic
            inline[topic.ref].append(comment)
        for topic in pulls.values():
            yield from self._words(topic, inline[topic.ref], since)

    def _words(self, topic: Topic, updated: list[ListedComment], since: float) -> Iterator[Event]:
        url = f"{self.url}/pulls/{topic.ref.number}/reviews"
        reviews: dict[int | None, Review] = {r.id: r for r in self.client.pages_if_there(url, Review, per_page=_PAGE)}
        inline = {comment.id: comment for comment in updated}
        for review in reviews.values():
            if seconds(review.submitted_at) >= since:
                yield review.event(topic)
                for comment in self.client.pages_if_there(f"{url}/{review.id}/comments", ListedComment, per_page=_PAGE):
                    comment.pull_request_review_id = review.id
                    inline.setdefault(comment.id, comment)  # this list has no `line`; the other may keep a draft's time
        for _, comment in sorted(inline.items()):
            its = reviews.get(comment.pull_request_review_id)
            if not its or its.submitted_at:
                yield comment.inline_event(topic, seconds(its.submitted_at) if its else 0)


class _Home(Struct, rename="camel"):
    name_with_owner: Name


class _Node(Struct, rename="camel"):
    number: Number | None = None
    repository: _Home | None = None
    created_at: Time = None


class _Nodes(Struct):
    nodes: list[_Node | None] = []


class _Item(Struct, rename="camel"):
    closing_issues_references: _Nodes | None = None
    last_edited_at: Time = None
    timeline_items: _Nodes = field(default_factory=_Nodes)


class _Data(Struct):
    repository: dict[str, _Item | None] | None = None


class _Answer(Struct):
    data: _Data | None = None


def closing_references(client: Client, pull: Ref) -> tuple[Ref, ...] | None:
    """Return the issues that a pull request closes, by keyword or by a link made by hand. Only GraphQL has them."""
    item = _ask(client, pull, _CLOSES)
    if not (item and item.closing_issues_references):
        return None
    return tuple(
        Ref(
            Repo("github", pull.repo.host, node.repository.name_with_owner) if node.repository else pull.repo,
            node.number,
        )
        for node in item.closing_issues_references.nodes
        if node and node.number
    )


def reworded_at(client: Client, ref: Ref) -> float | None:
    """Return when the title or body last changed: 0 if never, None if GitHub does not say."""
    if not (item := _ask(client, ref, _REWORDED)):
        return None
    return max(
        [seconds(item.last_edited_at), *(seconds(node.created_at) for node in item.timeline_items.nodes if node)]
    )


def graphql_url(client: Client) -> str:
    return client.connection.forge.api.removesuffix("/v3") + "/graphql"


def _ask(client: Client, ref: Ref, selection: str) -> _Item | None:
    owner, name = ref.repo.path.split("/")
    head = "query($owner: String!, $name: String!, $number: Int!)"
    query = f"{head} {{ repository(owner: $owner, name: $name) {{ {selection} }} }}"
    variables = {"owner": owner, "name": name, "number": ref.number}
    data = client.post(graphql_url(client), {"query": query, "variables": variables}, _Answer).data
    return next(iter(data.repository.values()), None) if data and data.repository else None
