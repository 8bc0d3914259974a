"""Whether a loop may leave its node, and if not, just what is missing."""

from collections.abc import Iterable
from typing import NamedTuple

from router.loops import artifacts
from router.loops.graphs import Artifact, Node
from router.loops.loop import Loop

Inner = Iterable[Loop | str]  # each pull request's loop, or why it is not known


class Outcome(NamedTuple):
    missing: list[str]
    failure: str = ""  # a review that found against the work


def check(loop: Loop, inner: Inner) -> Outcome:
    """`inner` is gone through only at a gate that awaits it."""
    if loop.complete:
        return Outcome([])
    if loop.state.ended:
        return Outcome([f"{loop.ref} is closed, which ended its loop; reopening it resumes the loop"])
    if not (node := loop.node):
        mend = f"{loop.command('force')} --to NODE --reason WHY"
        return Outcome([f"the graph {loop.graph.name} has no node {loop.state.node}; `{mend}` puts it on one"])
    if node.gate == "verdict":
        return _verdict(loop, node)
    missing = _faults(loop, node.artifacts)
    if node.gate == "approval" and not loop.state.approved_by:
        how = "an approving review, or `/router approve`," if loop.state.pull else "`/router approve`"
        missing.append(f"it needs {how} on {loop.ref}, from someone in `allow`, given after this gate was reached")
    if node.gate == "inner-loops":
        missing += filter(None, map(_unfinished, inner))
    return Outcome(missing)


def advance(loop: Loop, inner: Inner, by: str, event: str = "") -> Outcome:
    """Run the gate, and move the pointer by one node if it gives an answer."""
    outcome, node, state = check(loop, inner), loop.node, loop.state
    if outcome.missing or not node:
        return outcome
    if outcome.failure:
        loop.move("failed", node.on_fail or state.node, outcome.failure, by=by, reason=outcome.failure)
    elif state.approved_by:
        loop.move("approved", node.on_pass, by=state.approved_by, event=event)
    else:
        loop.move("passed", node.on_pass, by=by)
    return outcome


def _faults(loop: Loop, wanted: Iterable[Artifact]) -> list[str]:
    return [fault for each in wanted for fault in artifacts.read(loop.path_of(each), each.sections).faults]


def _verdict(loop: Loop, node: Node) -> Outcome:
    first, *others = node.artifacts
    path = loop.path_of(first)
    review = artifacts.read(path, dict.fromkeys((*first.sections, "Verdict")))
    missing = review.faults + _faults(loop, others)
    if missing:
        return Outcome(missing)
    if loop.state.outdated.get(loop.state.node, -1) == artifacts.written(path):
        return Outcome([f"{path} is from before the loop was sent back; write it again for the work as it is now"])
    if not review.verdict:
        return Outcome([f'"Verdict" in {path} must begin with one word: pass, or fail'])
    return Outcome([], "" if review.verdict == "pass" else f"the verdict in {path} is fail")


def _unfinished(inner: Loop | str) -> str | None:
    if isinstance(inner, str):
        return inner
    if inner.complete:
        return None
    if not inner.state.ended:
        return f"{inner.ref} is at {inner.state.node}"
    unlink, force = f"router sessions unlink {inner.owner} {inner.ref}", f"{inner.command('force')} --reason WHY"
    release = f"reopen it, or have a person release it with `{unlink}` or `{force}`"
    return f"{inner.ref} was closed without a merge at {inner.state.node}; {release}"
