"""The demo's steps. Each is checked against the panes, the records and the forge before it is shown."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from registry import Record, Ref, Store
from router.errors import RouterError
from router.operations.demo.agent import ANSWER
from router.operations.demo.github import ISSUE, PULL, REPO, GitHub
from router.operations.demo.stage import Stage
from router.text import QUOTED

ISSUE_REF, PULL_REF = Ref.parse(f"github:{REPO}#{ISSUE}"), Ref.parse(f"github:{REPO}#{PULL}")
QUESTION = "Is Sunday covered?"


class DemoStep(NamedTuple):
    title: str
    action: str
    result: str
    place: str = ""  # where the result was read, if on a pane or on the forge


def tell(stage: Stage) -> Iterator[DemoStep]:
    """Run the demo, and yield each step once it has been checked."""
    github = stage.serve()
    sent = github.label("agent")
    title = f"You label issue #{ISSUE}. An agent starts in a worktree of its own, with a brief"
    yield DemoStep(title, sent, *_pane(stage, ISSUE_REF, "Your brief", "Since the last release."))
    yield _status_comment(stage, github)
    yield _pull_request(stage, github)

    sent = github.edit_pull("A small tidy-up.")
    yield DemoStep(f'"Closes #{ISSUE}" is edited away', sent, f"#{PULL} stays on the record of #{ISSUE}.")
    sent = github.comment_inline("weekday.py", 1, QUESTION)
    stage.until("the review to be delivered", lambda: _is_delivered(stage))
    title = "You review it. The pull request gets an agent of its own, with a hand-over"
    yield DemoStep(title, sent, *_pane(stage, PULL_REF, "Inline comment", QUESTION))
    yield _answer(stage, github)
    yield _listing(stage)

    sent = github.merge()
    stage.until("the record to close", lambda: not _record(stage).live)
    yield DemoStep("You merge it, and close the issue", sent, f"The record of #{ISSUE} is closed, and its agents end.")


def _status_comment(stage: Stage, github: GitHub) -> DemoStep:
    listing = f"issues/{ISSUE}/comments"
    text = _visible(stage.until("the status comment", lambda: github.comments.get(listing))[0])
    title = "The issue shows how the work stands, in one comment that is edited in place"
    return DemoStep(title, f"POST /repos/{REPO}/{listing}", text, f"GitHub, issue #{ISSUE}")


def _pull_request(stage: Stage, github: GitHub) -> DemoStep:
    shown = _pane(stage, ISSUE_REF, "$ git commit", f"/pull/{PULL}")
    _expect(bool(_record(stage).endpoint(PULL_REF)), "the pull request is not on the record")
    _expect(github.pull["body"].startswith(f"Closes #{ISSUE}"), "the pull request does not close the issue")
    return DemoStep(
        "The agent pushes, and opens its pull request through the router", f"POST /repos/{REPO}/pulls", *shown
    )


def _answer(stage: Stage, github: GitHub) -> DemoStep:
    thread = github.comments[f"pulls/{PULL}/comments"]
    answer = stage.until("the agent's answer", lambda: thread[1:])[0]
    _expect((answer.get("in_reply_to_id"), _visible(answer)) == (thread[0]["id"], ANSWER), "the thread has no answer")
    _expect(QUESTION not in stage.screen(_record(stage).target), "the review reached the issue's pane")
    text = "\n".join(f"{comment['user']['login']}: {_visible(comment)}" for comment in thread)
    place = f"GitHub, pull request #{PULL}, weekday.py:1"
    return DemoStep("It answers in the review's thread", f'router reply "{ANSWER}"', text, place)


def _listing(stage: Stage) -> DemoStep:
    records = stage.listing("sessions")
    _expect([record["workItem"]["ref"] for record in records] == [str(ISSUE_REF)], "the pull request has a record")
    entries = [_gist(entry) for entry in records[0].get("pullRequests", [])]
    _expect([entry["workItem"]["ref"] for entry in entries] == [str(PULL_REF)], "the listing lacks the pull request")
    gist = json.dumps([_gist(records[0]) | {"pullRequests": entries}], indent=2)
    title = "There is one record, with the pull request as its endpoint"
    return DemoStep(title, "router sessions list --format json   (shortened)", gist)


def _pane(stage: Stage, ref: Ref, first: str, last: str) -> tuple[str, str]:
    """Wait for a conversation's pane to show these two texts. Return the lines from one to the other, and its name."""

    def look() -> tuple[str, str] | None:
        record = Store(stage.home.sessions).get(ISSUE_REF)
        if not (record and (session := record.session(ref)) and session.binding and session.binding.id):
            return None
        lines = [line.rstrip() for line in stage.screen(session.target).splitlines()]
        start = next((n for n, line in enumerate(lines) if first in line), len(lines))
        ends = [n for n in range(start, len(lines)) if lines[n].endswith(last)]
        _expect(lines.count(QUOTED + last) < 2, f"{last!r} was delivered twice")
        return ("\n".join(lines[start : ends[0] + 1]), f"tmux session {session.target}") if ends else None

    return stage.until(f"{last!r} to show in the pane of {ref}", look)


def _visible(comment: dict[str, Any]) -> str:
    return str(comment["body"]).partition("<!--")[0].strip()


def _gist(session: dict[str, Any]) -> dict[str, Any]:
    return {"workItem": {"ref": session["workItem"]["ref"]}, "tmuxTarget": session["tmuxTarget"]}


def _record(stage: Stage) -> Record:
    return Store(stage.home.sessions).require(ISSUE_REF)


def _is_delivered(stage: Stage) -> bool:
    newest = stage.listing("events")[0]
    _expect(newest["outcome"] != "ignored", f"the comment went nowhere: {newest['reason']}")
    return [delivery["state"] for delivery in newest["deliveries"]] == ["delivered"]


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RouterError(f"the demo failed: {otherwise}")
