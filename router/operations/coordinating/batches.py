"""`spawn_batch`."""

import secrets
import time
from typing import Annotated, Any

from msgspec import Meta

from registry import Ref
from router.events import Event
from router.operations import callers
from router.operations.coordinating import spawning
from router.operations.coordinating.spawning import Entry, SpawnPlan
from router.operations.coordinating.verbs import FAULTS, Answer, Call, Plan, RefText, Verb
from router.operations.dispatching import dispatch
from router.text import one_line

BATCH = 10


class BatchPlan(Plan, frozen=True):
    parent: Ref | None
    entries: list[SpawnPlan | str]  # text is the reason why an entry was refused

    def preview(self) -> str:
        good = sum(isinstance(entry, SpawnPlan) for entry in self.entries)
        parts = [e.preview() if isinstance(e, SpawnPlan) else f"Left out: {e}" for e in self.entries]
        heading = f"Start {good} of {len(self.entries)} children, one after another."
        return "\n".join([heading, *(f"[{index}] {part}" for index, part in enumerate(parts))])

    def run(self, call: Call) -> Answer:
        batch = f"batch/{secrets.token_hex(6)}"
        self._note(call, f"{batch}/start", f"a batch of {len(self.entries)} children began")
        outcomes = [{"index": index} | _start(call, entry) for index, entry in enumerate(self.entries)]
        results = [each for each in outcomes if "child_ref" in each]
        denied = [each for each in outcomes if "child_ref" not in each]
        told = "; ".join(f"[{each['index']}] {each.get('child_ref') or each['reason']}" for each in outcomes)
        self._note(call, f"{batch}/end", f"a batch ended with {len(results)} of {len(outcomes)} started: {told}")
        dispatch(call.seat)
        return {"results": results, "denied": denied}

    def _note(self, call: Call, key: str, what: str) -> None:
        actor = callers.actor(call.caller)
        event = Event(key=key, kind="batch", ref=self.parent, actor=actor, at=time.time(), reason=what)
        call.seat.inbox.accept([event])


class SpawnBatch(Verb, frozen=True):
    """Start 1 to 10 children, one after another, under one approval. Answers `results` (index, child_ref) and
    `denied` (index, reason); a bad or failed entry does not stop the others."""

    tool = "spawn_batch"
    plan = BatchPlan
    for_people = ("parent",)

    children: Annotated[list[Any], Meta(min_length=1, max_length=BATCH, extra_json_schema={"items": Entry.schema()})]
    parent: RefText = ""

    def answer(self, call: Call) -> Answer | Plan:
        parent = spawning.parent_for(call, self.parent)
        entries: list[SpawnPlan | str] = []
        for given in self.children:
            earlier = [entry.child.ref for entry in entries if isinstance(entry, SpawnPlan)]
            entries.append(_entry(call, parent, given, earlier))
        if all(isinstance(entry, str) for entry in entries):  # there is nothing to approve
            return {"results": [], "denied": [{"index": i, "reason": reason} for i, reason in enumerate(entries)]}
        return BatchPlan(parent, entries)


def _entry(call: Call, parent: Ref | None, given: object, earlier: list[Ref]) -> SpawnPlan | str:
    try:
        plan = spawning.prepare(call, parent, Entry.parse(given))
        spawning.require_room(call.seat, parent, len(earlier) + 1)
    except FAULTS as error:
        return one_line(str(error))
    return f"an earlier entry is {plan.child.ref} too" if plan.child.ref in earlier else plan


def _start(call: Call, entry: SpawnPlan | str) -> Answer:
    if isinstance(entry, str):
        return {"reason": entry}
    if call.cancelled():
        return {"reason": f"cancelled before {entry.child.ref} was started"}
    call.progress(f"starting {entry.child.ref}")
    try:
        return entry.run(call)
    except FAULTS as error:
        return {"reason": str(error)}
