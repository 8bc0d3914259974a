"""A call's way: validate, prepare, have it approved if need be, run, and write the audit line."""

import os
import secrets
import time

from registry import Ref, StoreError
from router.errors import RouterError, Wait
from router.events import digest
from router.inbox import codec
from router.operations import audit, callers
from router.operations.audit import Outcome
from router.operations.dispatching import dispatch
from router.operations.notifying import send_notices
from router.operations.requests import Request, Requests, report
from router.operations.verbs import Answer, Call, Plan, Verb
from router.text import clean

LOOK_EVERY = 0.1
REPORT_EVERY = 10.0


def perform(call: Call, kind: type[Verb], arguments: object) -> Answer:
    if not kind.open_to_tester:
        callers.refuse_tester(call.seat, call.caller)
    verb = kind.parse(arguments)
    if not isinstance(plan := verb.answer(call), Plan):
        return plan
    if call.caller and call.seat.config.coordinator.approve == "ask":
        outcome = _await(call, _ask(call, call.caller.ref, verb, plan))
    else:
        outcome = _run_now(call, verb, plan)
    if outcome.result == "done":
        return outcome.answer
    raise RouterError(outcome.reason if outcome.result == "failed" else _not_run(verb, outcome))


def attempt(call: Call, plan: Plan) -> Outcome:
    try:
        return Outcome("done", answer=plan.run(call))
    except (RouterError, StoreError, Wait) as error:
        return Outcome("failed", str(error))


def _run_now(call: Call, verb: Verb, plan: Plan) -> Outcome:
    caller = call.caller.ref if call.caller else None
    outcome = Outcome("cancelled") if call.cancelled() else attempt(call, plan)
    audit.write(call.seat, verb.tool, caller, clean(plan.preview()), outcome)
    if caller and call.cancelled() and outcome.result != "cancelled":  # MCP gives a cancelled call no answer
        report(call.seat, caller, verb.tool, outcome)
        dispatch(call.seat)
    return outcome


def _ask(call: Call, caller: Ref, verb: Verb, plan: Plan) -> Request:
    now = time.time()
    request = Request(
        id=secrets.token_hex(4),
        verb=verb.tool,
        caller=caller,
        arguments=digest(repr(verb)),
        preview=clean(plan.preview()),
        plan=codec.encode(plan).decode(),
        in_order=verb.in_order,
        asked_at=now,
        expires_at=now + call.seat.config.coordinator.approval_minutes * 60,
        waiter=os.getpid(),
    )
    request = Requests(call.seat).add(request)
    send_notices(call.seat)
    return request


def _await(call: Call, asked: Request) -> Outcome:
    requests, next_report = Requests(call.seat), 0.0
    while (request := requests.get(asked.id)) and not call.cancelled():
        if request.outcome:
            requests.forget(request.id)
            return request.outcome
        if time.time() >= next_report or (request.pending and time.time() >= request.expires_at):
            requests.sweep()
            call.progress(f"waiting for a person to run `router approvals approve {request.id}`")
            next_report = time.time() + REPORT_EVERY
        time.sleep(LOOK_EVERY)
    requests.cancel(asked.id)
    if request and request.runner:
        return Outcome("failed", "it was cancelled as it ran; what it did comes to you as a message")
    return Outcome("cancelled")


def _not_run(verb: Verb, outcome: Outcome) -> str:
    return f"`{verb.tool}` was not run: {outcome.result}" + (f" ({outcome.reason})" if outcome.reason else "")
