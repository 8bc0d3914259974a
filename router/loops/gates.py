"""Whether a loop may leave its node, and what a person's approval or request for changes does to it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from registry.records import timestamp
from router.loops import artifacts
from router.loops.graphs import Artifact, Node
from router.loops.loop import Loop

InnerLoops = Iterable[Loop | str]  # each pull request's loop, or why it is not known

Decision = Literal["approved", "changes_requested"]


class GateResult(NamedTuple):
    missing: list[str]
    failure: str = ""  # set if a review's verdict is fail


class Verdict(Struct, frozen=True, kw_only=True):
    """An approval or a request for changes, from someone in `allow`."""

    says: Decision
    by: str
    event: str
    at: float  # by the forge's clock, in whole seconds; 0 if it does not say
    received_at: float
    skew: float = 0  # by how many seconds our clock is ahead of the forge's, at most
    head: str = ""  # the commit that was judged, if the forge says
    reason: str = ""  # for the agent, if no comment tells it


def check(loop: Loop, inner: InnerLoops) -> GateResult:
    """Return what keeps the loop's gate shut, if anything. `inner` is read only at an inner-loops gate."""
    if loop.complete:
        return GateResult([])
    if loop.state.ended:
        return GateResult([f"{loop.ref} is closed, which ended its loop; reopening it resumes the loop"])
    if not (node := loop.node):
        fix = f"{loop.command('force')} --to NODE --reason WHY"
        return GateResult([f"the graph {loop.graph.name} has no node {loop.state.node}; `{fix}` puts it on one"])
    if node.gate == "verdict":
        return _check_verdict(loop, node)
    missing = _faults(loop, node.artifacts)
    if node.gate == "approval" and not loop.state.approved_by:
        how = "an approving review, or `/router approve`," if loop.state.pull else "`/router approve`"
        missing.append(f"it needs {how} on {loop.ref}, from someone in `allow`, given after this gate was reached")
    if node.gate == "inner-loops":
        missing += filter(None, map(_unfinished, inner))
    return GateResult(missing)


def advance(loop: Loop, inner: InnerLoops, by: str, event: str = "") -> GateResult:
    """Check the gate and, unless something is missing, move the loop along its pass or fail edge."""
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


def hear(loop: Loop, verdict: Verdict) -> None:
    """Apply a verdict to the loop. Applying it twice changes nothing."""
    state, person = loop.state, verdict.by.lower()
    if state.ended or state.merged or any(step.event == verdict.event for step in state.trail):
        return
    if 0 < verdict.at < state.verdicts.get(person, 0):
        _ignore(loop, verdict, "a later verdict of theirs came first")
        return
    if verdict.at:
        state.verdicts[person] = verdict.at
    if verdict.says == "approved":
        _approve(loop, verdict)
    else:
        _send_back(loop, verdict)


def why_ignored(loop: Loop, verdict: Verdict) -> str | None:
    """Return the notice for an approval that `hear` ignored, or None. Its author believes that the gate is open."""
    if verdict.says != "approved" or loop.complete:
        return None
    for step in loop.state.trail:
        if step.event == verdict.event and step.action == "ignored":
            return f"The loop of {loop.ref} ignored, at {step.node} and from {verdict.by}, {step.reason}"
    return None


def _faults(loop: Loop, wanted: Iterable[Artifact]) -> list[str]:
    return [fault for each in wanted for fault in artifacts.read(loop.path_of(each), each.sections).faults]


def _check_verdict(loop: Loop, node: Node) -> GateResult:
    first, *others = node.artifacts
    path = loop.path_of(first)
    review = artifacts.read(path, dict.fromkeys((*first.sections, "Verdict")))
    missing = review.faults + _faults(loop, others)
    if missing:
        return GateResult(missing)
    if loop.state.outdated.get(loop.state.node, -1) == artifacts.written(path):
        return GateResult([f"{path} is from before the loop was sent back; write it again for the work as it is now"])
    if not review.verdict:
        return GateResult([f'"Verdict" in {path} must begin with one word: pass, or fail'])
    return GateResult([], "" if review.verdict == "pass" else f"the verdict in {path} is fail")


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


def _approve(loop: Loop, verdict: Verdict) -> None:
    if why := _why_invalid(loop, verdict):
        _ignore(loop, verdict, why)
        return
    loop.state.approved_by = verdict.by
    if advance(loop, (), verdict.by, verdict.event).missing:
        loop.note("approved", by=verdict.by, reason="its artifacts are still missing", event=verdict.event)


def _why_invalid(loop: Loop, approval: Verdict) -> str | None:
    state = loop.state
    if not loop.awaits("approval"):
        return "no approval is asked for here"
    if approval.received_at < state.entered_at:
        return "it came before the gate was reached, so approve again"
    reached_at = int(state.entered_at - approval.skew)  # by the forge's clock
    if 0 < approval.at < reached_at:
        return f"it dates from {timestamp(approval.at)}, and the gate from {timestamp(reached_at)}, so approve again"
    if approval.head and state.head and approval.head != state.head:
        return f"it is of {approval.head[:12]}, and the head is now {state.head[:12]}, so approve again"
    return None


def _send_back(loop: Loop, verdict: Verdict) -> None:
    """Move the loop to its node's `on_fail`.

    A complete loop uses that of its last node, since an unmerged pull request can still be changed.
    """
    state, graph = loop.state, loop.graph
    node = graph.nodes[graph.ahead(graph.start)[-1]] if loop.complete else loop.node
    state.approved_by = ""
    if node and node.on_fail:
        cause = f"{verdict.by} requested changes" + (f": {verdict.reason}" if verdict.reason else "")
        loop.move("sent-back", node.on_fail, cause, by=verdict.by, reason="changes requested", event=verdict.event)
    else:
        _ignore(loop, verdict, "there is no node to go back to")


def _ignore(loop: Loop, verdict: Verdict, why: str) -> None:
    what = "an approval" if verdict.says == "approved" else "a request for changes"
    loop.note("ignored", by=verdict.by, reason=f"{what}; {why}", event=verdict.event)
