"""The main job, told in steps. Each step is checked against the panes and the records before it is shown."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from registry import Ref, Store
from router.errors import RouterError
from router.operations.demo.stage import ISSUE, PULL, REPO, GitHub, Stage
from router.text import QUOTED

ISSUE_REF, PULL_REF = f"github:{REPO}#{ISSUE}", f"github:{REPO}#{PULL}"
SESSION = f"issue-{ISSUE}"


class DemoStep(NamedTuple):
    title: str
    action: str
    result: str
    pane: str = ""  # the tmux session that the result was read from


def tell(stage: Stage) -> Iterator[DemoStep]:
    stage.start_agent(SESSION)
    github = stage.serve()
    register = ("sessions", "register", ISSUE_REF, "--target", SESSION, "--harness", "demo")
    yield DemoStep(
        f"An agent in tmux is registered for issue #{ISSUE}", f"router {' '.join(register)}", stage.router(*register)
    )
    yield _comment(stage, github, "A comment on the issue lands in its pane", ISSUE, "Please look at the date parser.")

    sent = github.describe_pull("opened", f"Closes #{ISSUE}")
    stage.until("the pull request to be linked", lambda: _entry(stage))
    yield DemoStep(f'Pull request #{PULL} says "Closes #{ISSUE}"', sent, f"#{PULL} is now on the record of #{ISSUE}.")
    yield _comment(stage, github, "Its first comment starts a conversation of its own", PULL, "Add a test for Sunday.")

    sent = github.describe_pull("edited", "A small tidy-up.")
    yield DemoStep(f'"Closes #{ISSUE}" is edited away', sent, f"On GitHub, nothing ties #{PULL} to #{ISSUE} any more.")
    yield _comment(stage, github, "The next comment still lands there", PULL, "And one for leap years.")
    yield _listing(stage)

    with Store(stage.home.sessions).edit(Ref.parse(ISSUE_REF)) as record:
        record.data["pullRequests"].insert(0, {"workItem": "oops"})
    title = 'A hand-broken entry, {"workItem": "oops"}, beside it changes nothing'
    yield _comment(stage, github, title, PULL, "Looks good now.")


def _comment(stage: Stage, github: GitHub, title: str, number: int, text: str) -> DemoStep:
    sent = github.comment(number, text)
    stage.until(f"the delivery of {text!r}", lambda: _delivered(stage))
    session = SESSION if number == ISSUE else stage.until("its conversation", lambda: _entry(stage).get("tmuxTarget"))
    stage.until(f"{text!r} to show in the pane {session}", lambda: text in stage.screen(session))
    lines = [line.rstrip() for line in stage.screen(session).splitlines()]
    _expect(lines.count(QUOTED + text) == 1, f"{text!r} is not in the pane {session} exactly once")
    _expect(number == ISSUE or text not in stage.screen(SESSION), f"{text!r} reached the issue's pane")
    at = lines.index(QUOTED + text)
    return DemoStep(title, sent, "\n".join(lines[at - 2 : at + 1]), session)


def _listing(stage: Stage) -> DemoStep:
    records = stage.listing("sessions")
    _expect([record["workItem"]["ref"] for record in records] == [ISSUE_REF], "the pull request has a record")
    entries = [_gist(entry) for entry in records[0].get("pullRequests", [])]
    _expect([entry["workItem"]["ref"] for entry in entries] == [PULL_REF], "the listing lacks the pull request")
    gist = json.dumps([_gist(records[0]) | {"pullRequests": entries}], indent=2)
    title = "There is one record, with the pull request as its endpoint"
    return DemoStep(title, "router sessions list --format json   (shortened)", gist)


def _gist(session: dict[str, Any]) -> dict[str, Any]:
    return {"workItem": {"ref": session["workItem"]["ref"]}, "tmuxTarget": session["tmuxTarget"]}


def _entry(stage: Stage) -> dict[str, Any]:
    endpoint = Store(stage.home.sessions).require(Ref.parse(ISSUE_REF)).endpoint(Ref.parse(PULL_REF))
    return endpoint.data if endpoint else {}


def _delivered(stage: Stage) -> bool:
    newest = stage.listing("events")[0]
    _expect(not newest["reason"], f"the comment went nowhere: {newest['reason']}")
    return [delivery["state"] for delivery in newest["deliveries"]] == ["delivered"]


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RouterError(f"the demo failed: {otherwise}")
