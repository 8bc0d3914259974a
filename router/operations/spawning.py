"""`spawn` and `spawn_batch`."""

import re
import secrets
import time
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from registry import Record, Ref, StoreError
from registry.files import locked
from router.errors import RouterError, UsageError
from router.events import Event
from router.operations import callers, errands, lookout, peers, wording
from router.operations.births import Child, Wish
from router.operations.dispatching import dispatch
from router.operations.family import Away, Family
from router.operations.naming import ref_of
from router.operations.sessions import own_record
from router.operations.verbs import Answer, Arguments, Call, Plan, RefText, Verb
from router.text import one_line
from router.wiring import Seat

BATCH = 10
TURN = 300.0  # how long a spawn waits for those before it


class SpawnPlan(Plan, frozen=True):
    child: Child
    seat: str

    def preview(self) -> str:
        child = self.child
        titled = f' "{child.title}"' if child.title and not child.ref.is_local else ""
        start = f"Start {wording.located(child.ref, self.seat)}{titled} with {child.harness}, from {child.cwd}"
        if not child.message:
            return f"{start}. It is left idle."
        brief = "" if child.ref.is_local else "the issue's title, body and allowed comments, and "
        return f"{start}. Tell it {brief}this:\n{wording.excerpt(child.message)}"

    def run(self, call: Call) -> Answer:
        seat, child = call.seat, self.child
        with locked(seat.home.folder() / "spawn.lock", TURN):  # or two at once would both find the last place free
            _require_room(seat, child.parent, 1)
            answer = errands.carry(seat, self.seat, errands.Open(child, callers.actor(call.caller)))
            if self.seat:
                Family(seat).away.put(child.ref.key, Away(child.ref, self.seat, child.parent))
        if not answer.get("child_ref"):
            raise RouterError(answer.get("error") or f"the answer for {child.ref} names no child")
        return answer


class Entry(Arguments, frozen=True):
    message: Annotated[str, Meta(description="What the child is to do. Empty makes an idle child.")] = ""
    issue: Annotated[str, Meta(max_length=500, description="The ref or URL of an issue for it to own")] = ""
    name: Annotated[str, Meta(max_length=64, description="Without an issue, its ref is local:<name>")] = ""
    harness: Annotated[str, Meta(max_length=100, description="By default its parent's")] = ""
    seat: Annotated[str, Meta(max_length=100, description="A name from list_seats. By default this one.")] = ""


_Parent = Annotated[RefText, Meta(description="For people: an agent's children are always its own")]


class Spawn(Verb, Entry, frozen=True):
    """Start a child agent, for an issue or a plain task. Answers `child_ref`, which the other tools take."""

    tool = "spawn"
    plan = SpawnPlan

    parent: _Parent = ""

    def answer(self, call: Call) -> Plan:
        parent = _parent(call, self.parent)
        _require_room(call.seat, parent, 1)
        return _prepare(call.seat, parent, self)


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
        results, denied = ([each for each in outcomes if key in each] for key in ("child_ref", "reason"))
        told = "; ".join(f"[{each['index']}] {each.get('child_ref') or each['reason']}" for each in outcomes)
        self._note(call, f"{batch}/end", f"a batch ended with {len(results)} of {len(outcomes)} started: {told}")
        dispatch(call.seat, patience=0)
        return {"results": results, "denied": denied}

    def _note(self, call: Call, key: str, what: str) -> None:
        actor = callers.actor(call.caller)
        call.seat.inbox.accept(
            [Event(key=key, kind="batch", ref=self.parent, actor=actor, at=time.time(), reason=what)]
        )


class SpawnBatch(Verb, frozen=True):
    """Start 1 to 10 children, one after another, under one approval. Answers `results` (index, child_ref) and
    `denied` (index, reason); a bad or failed entry does not stop the others."""

    tool = "spawn_batch"
    plan = BatchPlan

    children: Annotated[list[Any], Meta(min_length=1, max_length=BATCH, extra_json_schema={"items": Entry.schema()})]
    parent: _Parent = ""

    def answer(self, call: Call) -> Answer | Plan:
        parent = _parent(call, self.parent)
        entries: list[SpawnPlan | str] = []
        for given in self.children:
            entries.append(_entry(call.seat, parent, given, [e.child.ref for e in entries if isinstance(e, SpawnPlan)]))
        if all(isinstance(entry, str) for entry in entries):  # there is nothing to approve
            return {"results": [], "denied": [{"index": i, "reason": reason} for i, reason in enumerate(entries)]}
        return BatchPlan(parent, entries)


def _entry(seat: Seat, parent: Ref | None, given: object, earlier: list[Ref]) -> SpawnPlan | str:
    try:
        plan = _prepare(seat, parent, Entry.parse(given))
        _require_room(seat, parent, len(earlier) + 1)
    except (RouterError, StoreError) as error:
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
    except (RouterError, StoreError) as error:
        return {"reason": str(error)}


def _parent(call: Call, named: str) -> Ref | None:
    parent = ref_of(call.seat, named) if named else None
    if not call.caller:
        return own_record(call.seat, parent).ref if parent else None
    if parent not in (None, call.caller.ref):
        raise UsageError("leave out `parent`: an agent's children are its own")
    return call.caller.ref


def _prepare(seat: Seat, parent: Ref | None, entry: Entry) -> SpawnPlan:
    message, ref, family = wording.message(entry.message, may_be_empty=True), _name(seat, entry), Family(seat)
    line = [parent, *family.ancestors(parent)] if parent else []
    if ref in line or family.seat_of(ref):
        raise RouterError(f"{ref} is taken; choose another")
    where = "" if entry.seat.strip().lower() in ("", peers.own_name(seat).lower()) else entry.seat.strip()
    elder = callers.record_of(seat, callers.caller_of(seat, parent)) if parent else None
    wish = Wish(
        ref=ref,
        harness=entry.harness.strip(),
        usual_harness=elder.harness if elder else "",
        repo=next((each.repo for each in line if not each.is_local), None),
        cwd="" if where else _folder(elder),
    )
    place = errands.carry(seat, where, errands.Place(wish))
    depth = _depth(seat, parent) + 1 if parent else 0
    return SpawnPlan(
        Child(ref=ref, parent=parent, depth=depth, title=one_line(entry.name), message=message, **place), where
    )


def _folder(elder: Record | None) -> str:
    """Not its parent's worktree, which may go before it does."""
    return elder.text("checkout") or elder.text("cwd") if elder else str(Path.cwd())


def _name(seat: Seat, entry: Entry) -> Ref:
    if entry.issue.strip():
        return ref_of(seat, entry.issue)
    if not (name := entry.name.strip()):
        return Ref.parse(f"local:task-{secrets.token_hex(3)}")
    if not (slug := "-".join(re.findall("[a-z0-9]+", name.lower().removeprefix("local:")))):
        raise UsageError(f"the name {name!r} needs a letter from a to z, or a digit")
    return Ref.parse(f"local:{slug}")


def _depth(seat: Seat, ref: Ref) -> int:
    """Stored, since a record's elders may be on another seat."""
    depth = callers.record_of(seat, callers.caller_of(seat, ref)).data.get("depth")
    return depth if isinstance(depth, int) else 0


def _require_room(seat: Seat, parent: Ref | None, wanted: int) -> None:
    if not parent:
        return
    caps, family = seat.config.coordinator, Family(seat)
    if not callers.record_of(seat, callers.caller_of(seat, parent)).live:
        raise RouterError(f"{parent} is closed, and can have no more children")
    if _depth(seat, parent) >= caps.max_depth:
        raise RouterError(f"{parent} may have no children: coordinator.max_depth is {caps.max_depth}")
    root = [parent, *family.ancestors(parent)][-1]
    live = sum(session["state"] not in lookout.ENDED for session in lookout.look(seat, family.descendants(root)))
    if live + wanted > caps.max_children:
        raise RouterError(f"{root} is at coordinator.max_children ({caps.max_children} open descendants); close one")
