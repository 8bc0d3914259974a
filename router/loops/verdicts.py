"""What a person's approval, or request for changes, does to a loop."""

from typing import Literal

from msgspec import Struct

from registry.records import timestamp
from router.loops import gates
from router.loops.loop import Loop

Says = Literal["approved", "changes_requested"]


class Verdict(Struct, frozen=True, kw_only=True):
    """From someone whose words count."""

    says: Says
    by: str
    event: str
    at: float  # by the forge's clock, in whole seconds; 0 if it does not say
    received_at: float
    skew: float = 0  # by how many seconds our clock is ahead of the forge's, at most
    head: str = ""  # the commit that was judged, if the forge says


def hear(loop: Loop, verdict: Verdict) -> None:
    """Hearing one twice changes nothing."""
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


def why_wasted(loop: Loop, verdict: Verdict) -> str | None:
    """After `hear`: what to tell someone who believes that they have opened a gate."""
    if verdict.says != "approved" or loop.complete:
        return None
    for step in loop.state.trail:
        if step.event == verdict.event and step.action == "ignored":
            return f"The loop of {loop.ref} ignored, at {step.node} and from {verdict.by}, {step.reason}"
    return None


def _approve(loop: Loop, verdict: Verdict) -> None:
    if why := _why_void(loop, verdict):
        _ignore(loop, verdict, why)
        return
    loop.state.approved_by = verdict.by
    if gates.advance(loop, (), verdict.by, verdict.event).missing:
        loop.note("approved", by=verdict.by, reason="its artifacts are still missing", event=verdict.event)


def _why_void(loop: Loop, approval: Verdict) -> str | None:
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
    """Also from the end, as from the node before it: a pull request that is not merged can still be changed."""
    state, graph = loop.state, loop.graph
    node = graph.nodes[graph.ahead(graph.start)[-1]] if loop.complete else loop.node
    state.approved_by = ""
    if node and node.on_fail:
        cause = f"{verdict.by} requested changes"
        loop.move("sent-back", node.on_fail, cause, by=verdict.by, reason="changes requested", event=verdict.event)
    else:
        _ignore(loop, verdict, "there is no node to go back to")


def _ignore(loop: Loop, verdict: Verdict, why: str) -> None:
    what = "an approval" if verdict.says == "approved" else "a request for changes"
    loop.note("ignored", by=verdict.by, reason=f"{what}; {why}", event=verdict.event)
