import os

import pytest

from router.errors import RouterError
from router.loops import drawing, gates
from tests.support.loops import INNER, OUTER, write_artifacts


def advance(loop, inner=()):
    return gates.advance(loop, inner, "octo")


def write(loop, verdict="pass"):
    write_artifacts(loop.specs, loop.node, loop.own_folder, verdict)


@pytest.mark.parametrize(
    ("graph", "name"), [(g, name) for g in (OUTER, INNER) for name, node in g.nodes.items() if node.artifacts]
)
def test_each_node_of_both_graphs_holds_until_its_artifacts_are_there(loop_at, graph, name):
    loop = loop_at(name, graph)
    path = loop.path_of(loop.node.artifacts[0])
    assert advance(loop).missing == [f"{path} is missing"]
    write(loop)
    path.write_text(path.read_text().replace("Done.", ""))
    assert len(advance(loop).missing) == len(loop.node.artifacts[0].sections)
    write(loop)
    assert (advance(loop).missing, loop.state.node) == ([], graph.nodes[name].on_pass)


def test_both_loops_read_one_chain_but_no_review_stands_for_another(loop_at):
    write(loop_at("requirements", OUTER))
    write(loop_at("security-review", OUTER))
    assert not advance(loop_at("implementation")).missing
    assert advance(loop_at("security-review")).missing


@pytest.mark.parametrize(
    ("verdict", "then"),
    [
        *((text, "briefing") for text in ("**PASS**, all", "✅ _Passed_; no test failed", "fail\n## Verdict\npass")),
        *((text, "implementation") for text in ("Failed.", "pass\n# Round 2\n## Verdict\nfail")),
        *((text, "security-review") for text in ("not a pass", "pass or fail", "**pass** / fail", "0 passed")),
        *((text, "security-review") for text in ("- [ ] pass\n- [x] fail", "passable", "pass\n## Verdict")),
    ],
)
def test_a_verdict_decides_the_way(loop_at, verdict, then):
    write(loop := loop_at("security-review"), verdict)
    advance(loop)
    assert loop.state.node == then


def test_a_review_is_not_used_twice(loop_at):
    write(loop := loop_at("security-review"))
    advance(loop)
    loop.force("security-review", "octo", "again")
    assert "write it again" in advance(loop).missing[0]
    os.utime(loop.path_of(loop.node.artifacts[0]), (1, 1))
    assert not advance(loop).missing


def test_a_review_written_ahead_does_not_outlast_going_back(loop_at):
    write(loop_at("security-review"))
    write(loop := loop_at("verification"), "fail")
    advance(loop)
    loop.force("security-review", "octo", "to get here")
    assert "write it again" in advance(loop).missing[0]


def test_a_review_written_ahead_counts_while_the_loop_goes_on(loop_at):
    write(loop_at("security-review"))
    write(loop := loop_at("critic-review"))
    assert (advance(loop).missing, advance(loop).missing, loop.state.node) == ([], [], "briefing")


def test_awaiting_inner_loops(loop_at):
    def missing(*inner):
        return advance(loop_at("await-inner-loops", OUTER), inner).missing

    assert missing() == missing(loop_at("complete")) == []
    assert missing(loop_at("complete"), loop_at("briefing")) == ["github:octo/repo#16 is at briefing"]
    assert missing("it is broken") == ["it is broken"]


def test_a_node_that_left_the_graph_holds(loop_at):
    assert "has no node gone" in advance(loop_at("gone")).missing[0]


def test_a_required_node_is_not_skipped(loop_at):
    loop = loop_at("critic-review")
    with pytest.raises(RouterError, match="security-review is required"):
        loop.skip(["critic-review", "security-review"], "octo", "small")
    loop.state.skips.append("security-review")  # as if it had been optional when this was decided
    loop.skip(["critic-review"], "octo", "small")
    assert loop.state.node == "security-review"


def test_a_merge_is_forced_once_even_after_a_close(loop_at):
    loop = loop_at("briefing")
    for merged in (False, False, True, True):
        loop.follow_item(live=False, merged=merged)
    assert [(step.action, step.skipped) for step in loop.state.trail] == [
        ("ended", ()),
        ("forced", ("briefing", "pr-approval")),
    ]


def test_the_drawing_shows_what_must_be_done_again(loop_at):
    write(loop := loop_at("implementation"))
    advance(loop)
    loop.force("self-review", "octo", "no need")
    assert "".join(line[0] for line in drawing.as_text(loop).splitlines()) == "✓–▶     "
    loop.force("implementation", "octo", "again")
    assert "".join(line[0] for line in drawing.as_text(loop).splitlines()) == "▶       "
    assert "n6 -. fail .-> n0" in drawing.as_mermaid(loop)
