"""`send`, `cancel`, `close`, `close_all_children` and `delete`."""

from typing import Annotated

from msgspec import Meta

from registry import Ref
from router.coordinator import calls, remote, verbs
from router.coordinator.remote import End, Interrupt, Remove, Say
from router.coordinator.tree import SessionTree
from router.coordinator.verbs import FAULTS, Answer, Call, CallPlan, RefText, Verb
from router.errors import RouterError
from router.operations import callers, sessions
from router.operations.naming import ref_of
from router.text import one_line

_Command = Say | Interrupt | End | Remove
_Reason = Annotated[str, Meta(max_length=500, description="Stored on the record")]


class ChildAction(CallPlan, frozen=True):
    errand: _Command
    seat: str
    created_at: str  # tells the record from a later one of the same name

    def preview(self) -> str:
        whom = verbs.located(self.errand.ref, self.seat)
        match self.errand:
            case Say(text=text):
                return f"Send to {whom}:\n{verbs.excerpt(text)}"
            case Interrupt():
                return f"Interrupt the current turn of {whom}. The session stays."
            case End(reason=reason):
                return f"Close {whom}, with the reason: {reason}"
            case Remove():
                return f"Delete the record of {whom}, with its pull requests and tasks. This cannot be undone."

    def run(self, call: Call) -> Answer:
        if _step(call, self.errand) != self:
            raise RouterError(f"{self.errand.ref} is no longer the session that was previewed")
        answer = remote.run_on(call.app, self.seat, self.errand)
        if isinstance(self.errand, Remove):
            SessionTree(call.app).away.delete(self.errand.ref.key)
        return answer


class Send(Verb, frozen=True):
    """Queue a message for a descendant, marked as yours. It is delivered when that agent can listen."""

    tool = "send"
    plan = ChildAction

    ref: RefText
    message: Annotated[str, Meta(description="Not empty, and at most 16 KiB")]

    def answer(self, call: Call) -> CallPlan:
        return _step(
            call, Say(ref_of(call.app, self.ref), verbs.checked_message(self.message), callers.actor(call.caller))
        )


class Cancel(Verb, frozen=True):
    """Interrupt a descendant's current turn. Its session stays, and hears what is queued for it."""

    tool = "cancel"
    plan = ChildAction
    destructive = True

    ref: RefText

    def answer(self, call: Call) -> CallPlan:
        return _step(call, Interrupt(ref_of(call.app, self.ref)))


class Close(Verb, frozen=True):
    """Close a descendant. Its agent ends once it is idle; its record and any unsaved work stay."""

    tool = "close"
    plan = ChildAction
    destructive = True

    ref: RefText
    reason: _Reason = ""

    def answer(self, call: Call) -> CallPlan:
        return _step(call, End(ref_of(call.app, self.ref), _reason(call, self.reason), by_person=not call.caller))


class Delete(Verb, frozen=True):
    """Remove a descendant's record. This cannot be undone; `close` keeps the record."""

    tool = "delete"
    plan = ChildAction
    destructive = True

    ref: RefText

    def answer(self, call: Call) -> CallPlan:
        return _step(call, Remove(ref_of(call.app, self.ref), by_agent=bool(call.caller)))


class ClosingAll(CallPlan, frozen=True):
    steps: list[ChildAction]
    failed: list[Answer]
    skipped: list[Answer]

    def preview(self) -> str:
        return "\n".join(step.preview() for step in self.steps)

    def run(self, call: Call) -> Answer:
        closed, failed = [], [*self.failed]
        for step in self.steps:
            try:
                closed.append(step.run(call)["ref"])
            except FAULTS as error:
                failed.append({"ref": str(step.errand.ref), "reason": str(error)})
        return {"closed": closed, "failed": failed, "skipped": self.skipped}


class CloseAllChildren(Verb, frozen=True):
    """Close each of your children. Answers `closed`, `failed` and `skipped` (those that had ended already)."""

    tool = "close_all_children"
    plan = ClosingAll
    destructive = True

    reason: _Reason = ""
    parent: Annotated[RefText, Meta(description="A descendant, to close its children instead")] = ""

    def answer(self, call: Call) -> Answer | CallPlan:
        session_tree, plan = SessionTree(call.app), ClosingAll([], [], [])
        children = session_tree.children(session_tree.subject(call.caller, self.parent, "parent"))
        for child, seen in zip(children, remote.look(call.app, children), strict=True):
            if seen["state"] in remote.ENDED:
                plan.skipped.append({"ref": str(child), "reason": f"it is {seen['state']} already"})
            elif seen["state"] == "unreachable":
                plan.failed.append({"ref": str(child), "reason": seen["reason"]})
            else:
                errand = End(child, _reason(call, self.reason), by_person=not call.caller)
                plan.steps.append(ChildAction(errand, seen.get("seat", ""), seen["created_at"]))
        return plan if plan.steps else plan.run(call)


def end(call: Call, kind: type[Close | Delete], **arguments: object) -> Ref:
    """As a command, either verb also takes an agent's own record, and then needs no approval."""
    verb = kind.parse(arguments)
    ref = ref_of(call.app, verb.ref)
    if not (call.caller and ref in call.caller.records):
        calls.perform(call, kind, arguments)
    elif isinstance(verb, Close):
        sessions.close(call.app, ref, _reason(call, verb.reason), by_person=False)
    else:
        if call.app.store.require(ref).parent:
            _require_no_open_child(call, ref)
        sessions.reset(call.app, ref, by_agent=True)
    return ref


def _reason(call: Call, given: str) -> str:
    return one_line(given) or (f"closed by {call.caller.ref}" if call.caller else "closed by hand")


def _step(call: Call, errand: _Command) -> ChildAction:
    """Checked when it is prepared, and again when it runs."""
    app, ref, session_tree = call.app, errand.ref, SessionTree(call.app)
    session_tree.require_descendant(call.caller, ref)
    if call.caller and isinstance(errand, Remove):
        _require_no_open_child(call, ref)
    if where := session_tree.seat_of(ref):
        seen = remote.run_on(app, where, remote.Look((ref,)))["sessions"][0]
        live, created_at = seen["state"] not in remote.ENDED, seen.get("created_at", "")
    else:
        record = app.store.require(ref)
        live, created_at = record.live, record.created_at
        if call.caller and isinstance(errand, Remove):  # now, so that nobody is asked to approve it in vain
            sessions.require_loops_complete(app, record)
    if isinstance(errand, Say) and not live:
        raise RouterError(f"{ref} is closed, and hears nothing more")
    return ChildAction(errand, where, created_at)


def _require_no_open_child(call: Call, ref: Ref) -> None:
    """They would be nobody's descendants, and count against no cap."""
    for seen in remote.look(call.app, SessionTree(call.app).descendants(ref)):
        if seen["state"] not in remote.ENDED:
            raise RouterError(f"{ref} has the open descendant {seen['ref']}; close that first")
