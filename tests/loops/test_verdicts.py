import time
from dataclasses import replace

import pytest

from router.loops import gates
from router.loops.gates import Verdict, hear
from router.loops.graphs import Artifact
from tests.support.loops import INNER, write_artifacts


def verdict(says="approved", given=0, received=0, event="one", by="rev"):
    return Verdict(says=says, by=by, event=event, at=int(time.time()) + given, received_at=time.time() + received)


@pytest.mark.parametrize(
    ("node", "said", "then"),
    [
        ("pr-approval", {}, "complete"),
        ("pr-approval", {"given": -60}, "pr-approval"),  # a poll brought it late
        ("pr-approval", {"given": 60, "received": -5}, "pr-approval"),  # the forge's clock is fast
        ("security-review", {}, "security-review"),
        ("pr-approval", {"says": "changes_requested"}, "implementation"),
        ("self-review", {"says": "changes_requested"}, "implementation"),
        ("complete", {"says": "changes_requested"}, "implementation"),
        ("implementation", {"says": "changes_requested"}, "implementation"),
    ],
)
def test_where_a_verdict_leads(loop_at, node, said, then):
    hear(loop := loop_at(node), verdict(**said))
    assert (loop.state.node, loop.state.approved_by, len(loop.state.trail)) == (then, "", 1)


def test_a_verdict_counts_once(loop_at):
    hear(loop := loop_at("briefing"), request := verdict("changes_requested"))
    loop.force("briefing", "octo", "done")
    hear(loop, request)
    assert loop.state.node == "briefing"


@pytest.mark.parametrize(("by", "then"), [("REV", "complete"), ("another", "implementation")])
def test_a_request_that_comes_late_yields_only_to_its_authors_approval(loop_at, by, then):
    hear(loop := loop_at("pr-approval"), verdict())
    hear(loop, verdict("changes_requested", given=-5, event="two", by=by))
    assert loop.state.node == then


@pytest.mark.parametrize(("at", "then"), [(1000, "complete"), (999, "pr-approval")])
def test_the_forge_dates_to_the_second(loop_at, at, then):
    (loop := loop_at("pr-approval")).state.entered_at = 1000.9
    hear(loop, Verdict(says="approved", by="rev", event="one", at=at, received_at=1001))
    assert loop.state.node == then


@pytest.mark.parametrize(("merged", "stays"), [(True, "complete"), (False, "briefing")])
def test_nothing_moves_a_merged_or_closed_loop(loop_at, merged, stays):
    (loop := loop_at("briefing")).follow_item(live=False, merged=merged)
    hear(loop, verdict("changes_requested"))
    assert loop.state.node == stays


def test_an_approval_waits_for_the_nodes_artifacts(loop_at):
    node = replace(INNER.nodes["pr-approval"], artifacts=(Artifact("notes.md"),))
    hear(loop := loop_at("pr-approval", replace(INNER, nodes={"pr-approval": node})), verdict())
    assert loop.state.node == "pr-approval"
    write_artifacts(loop.specs, node)
    gates.advance(loop, (), "agent")
    assert (loop.state.node, loop.state.trail[-1].by) == ("complete", "rev")


def test_a_push_takes_back_an_approval_that_waits_for_artifacts(loop_at):
    node = replace(INNER.nodes["pr-approval"], artifacts=(Artifact("notes.md"),))
    (loop := loop_at("pr-approval", replace(INNER, nodes={"pr-approval": node}))).follow_head("a")
    hear(loop, verdict())
    loop.follow_head("b")
    write_artifacts(loop.specs, node)
    assert "it needs" in gates.advance(loop, (), "agent").missing[0]


def test_a_push_leaves_an_approval_that_further_work_follows(loop_at):
    nodes = INNER.nodes | {"pr-approval": replace(INNER.nodes["pr-approval"], on_pass="briefing")}
    (loop := loop_at("pr-approval", replace(INNER, nodes=nodes))).follow_head("a")
    hear(loop, verdict())
    loop.follow_head("b")
    assert loop.state.node == "briefing"


def test_learning_the_head_is_no_push(loop_at):
    hear(loop := loop_at("pr-approval"), verdict())
    loop.follow_head("a")
    assert loop.complete
