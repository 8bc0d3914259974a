"""What a person does with the calls that wait: see them, approve one, deny one."""

from dataclasses import replace

from router.inbox import codec
from router.operations import callers
from router.operations.coordinating import calls, toolbox
from router.operations.coordinating.audit import Outcome
from router.operations.coordinating.requests import Request, Requests
from router.operations.coordinating.verbs import Call, Plan
from router.operations.dispatching import dispatch
from router.text import one_line
from router.wiring import Seat


def pending(seat: Seat, caller: callers.Caller | None = None) -> list[Request]:
    """Oldest first. An agent sees its own alone."""
    callers.refuse_tester(caller)
    return [r for r in Requests(seat).open() if r.pending and (not caller or r.caller == caller.ref)]


def approve(call: Call, key: str) -> Outcome:
    """Run the stored plan, here and now, on behalf of the agent that asked."""
    _require_person(call)
    requests = Requests(call.seat)
    request = requests.pending(key)
    plan = codec.decode(request.plan.encode(), toolbox.BY_NAME[request.verb].plan or Plan)
    caller = callers.caller_of(call.seat, request.caller)
    requests.claim(key)

    def cancelled() -> bool:
        return call.cancelled() or not (now := requests.get(request.id)) or now.withdrawn

    outcome = calls.attempt(replace(call, caller=caller, cancelled=cancelled), request, plan)
    dispatch(call.seat)
    return outcome


def deny(call: Call, key: str, reason: str = "") -> Outcome:
    _require_person(call)
    Requests(call.seat).deny(key, outcome := Outcome("denied", one_line(reason)))
    return outcome


def _require_person(call: Call) -> None:
    callers.refuse_tester(call.caller)
    callers.require_person(call.caller, "decide on a call")
