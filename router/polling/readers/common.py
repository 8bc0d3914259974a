"""What the APIs of GitHub and Gitea have in common."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from registry.refs import Ref
from router.events import Event
from router.forges.building import Topic
from router.forges.decoding import Id, seconds
from router.forges.objects import Comment, Issue, Repository
from router.polling.errors import GONE, ForgeError, tolerating
from router.polling.readers.contract import Changed, FailedJob, Identity, Mark, Reader

_FAILED = ("failure", "timed_out")


class ListedComment(Comment):
    issue_url: str | None = None
    pull_request_url: str | None = None
    pull_request_review_id: Id | None = None

    @property
    def number(self) -> int:
        last = (self.issue_url or self.pull_request_url or "").rpartition("/")[2]
        return int(last) if last.isdecimal() else 0

    def inline_event(self, topic: Topic, submitted_at: float) -> Event:
        """It happens when its review is submitted, however long before it was drafted and redrafted."""
        updated, published = seconds(self.updated_at), max(seconds(self.created_at), submitted_at)
        event = self.event(topic, edit=updated > published + 1)
        return event if event.edit else replace(event, at=published)


class PullRequest(Issue):
    mergeable: bool | None = None
    draft: bool | None = None


class _Step(Struct):
    name: str = ""
    conclusion: str | None = None


class Job(Struct):
    """Of GitHub Actions or Gitea Actions."""

    id: Id
    name: str = ""
    conclusion: str | None = None
    steps: list[_Step] | None = None


class CommonReader(Reader):
    @property
    def url(self) -> str:
        return f"{self.api.transport.forge.api}/repos/{self.origin.repo.path}"

    def identify(self) -> Identity:
        repository = self.api.get(self.url, Repository)
        return Identity(repository.full_name, str(repository.id or ""))

    def item(self, ref: Ref) -> Topic:
        topic = self.api.get(f"{self.url}/issues/{ref.number}", Issue).topic(self.origin)
        if topic.ref != ref:
            raise ForgeError(f"{ref} was moved to another repository", 410)
        return self._pull_request(ref.number).topic(self.origin, pull=True) if topic.item.pull else topic

    def _pull_request(self, number: int) -> PullRequest:
        return self.api.get(f"{self.url}/pulls/{number}", PullRequest)

    def _changed(self, listed: Issue, marks: list[Mark]) -> Changed:
        issue = self._pull_request(listed.number) if listed.pull_request else listed
        topic = issue.topic(self.origin, pull=listed.pull_request is not None)
        # Its end is taken from the list, which was read before the words were.
        ended_at = seconds(issue.merged_at or issue.closed_at) if listed.state == "closed" else 0
        return Changed(topic, seconds(issue.created_at), ended_at, marks)

    def _placed(
        self, comments: Iterable[ListedComment], items: list[Changed], since: float
    ) -> Iterator[tuple[ListedComment, Topic]]:
        """Each comment with its item, oldest first."""
        topics: dict[int, Topic | None] = {changed.topic.ref.number: changed.topic for changed in items}
        for comment in sorted(comments, key=lambda comment: comment.id):
            if comment.number not in topics:
                topics[comment.number] = self._unlisted(comment.number, since)
            if topic := topics[comment.number]:
                yield comment, topic

    def _unlisted(self, number: int, since: float) -> Topic | None:
        """The item of an edited comment. One that changed after the items were listed is left to the next cycle."""
        with tolerating(*GONE):
            topic = self.item(Ref(self.origin.repo, number))
            return topic if topic.item.updated_at < since else None
        return None

    def _first_failed(self, jobs: Iterable[Job]) -> FailedJob | None:
        if not (job := next((job for job in jobs if job.conclusion in _FAILED), None)):
            return None
        step = next((step for step in job.steps or () if step.conclusion in _FAILED), _Step())
        name = " / ".join(filter(None, (job.name, step.name)))
        return FailedJob(name, f"{self.url}/actions/jobs/{job.id}/logs")
