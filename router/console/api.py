"""The JSON routes: for scripts, and for everything that a page changes."""

import json

import msgspec
from msgspec import Struct
from starlette.responses import Response

from registry import Ref
from router.console.routes import PageRequest, Route
from router.coordinator import approvals
from router.coordinator.verbs import Call
from router.errors import RouterError, UsageError
from router.operations import events, seats, sessions, threads
from router.operations.naming import ref_of

EVENTS = 100


class _Message(Struct, forbid_unknown_fields=True):
    text: str


class _Thread(Struct, forbid_unknown_fields=True):
    text: str = ""
    title: str = ""
    harness: str = ""
    repo: str = ""


class _Item(Struct, forbid_unknown_fields=True):
    ref: str


class _Denial(Struct, forbid_unknown_fields=True):
    reason: str = ""


def _json(value: object, status: int = 200) -> Response:
    """In ASCII, which can spell even the half of a character that a record may hold."""
    return Response(json.dumps(msgspec.to_builtins(value)), status, media_type="application/json")


def _claims(visit: PageRequest) -> Response:
    if visit.query:
        raise UsageError("/api/claims takes no query arguments")
    return _json(seats.held_conversations(visit.seat))


def _threads(visit: PageRequest) -> Response:
    return _json([threads.as_json(thread) for thread in threads.listed(visit.seat, visit.principal)])


def _create(visit: PageRequest) -> Response:
    thread = threads.create(visit.seat, visit.principal, **msgspec.structs.asdict(visit.form(_Thread)))
    return _json(threads.as_json(thread), 201)


def _thread(visit: PageRequest) -> Response:
    return _json(threads.as_json(threads.opened(visit.seat, visit.principal, visit.id)))


def _messages(visit: PageRequest) -> Response:
    return _json(threads.messages(visit.seat, visit.principal, visit.id))


def _send(visit: PageRequest) -> Response:
    return _json({"key": threads.send(visit.seat, visit.principal, visit.id, visit.form(_Message).text)}, 202)


def _stop(visit: PageRequest) -> Response:
    threads.stop(visit.seat, visit.principal, visit.id)
    return _thread(visit)


def _notices(visit: PageRequest) -> Response:
    return _json(events.notices(visit.seat, visit.principal))


def _records(visit: PageRequest) -> Response:
    return _json([record.data for record in visit.seat.store.scan().records])


def _pause(visit: PageRequest) -> Response:
    sessions.pause(visit.seat, ref := _ref(visit))
    return _json(visit.seat.store.require(ref).data)


def _resume(visit: PageRequest) -> Response:
    sessions.resume(visit.seat, ref := _ref(visit))
    return _json(visit.seat.store.require(ref).data)


def _close(visit: PageRequest) -> Response:
    sessions.close(visit.seat, ref := _ref(visit), "closed in the console")
    return _json(visit.seat.store.require(ref).data)


def _ref(visit: PageRequest) -> Ref:
    return ref_of(visit.seat, visit.form(_Item).ref)


def _events(visit: PageRequest) -> Response:
    return _json([story.as_json() for story in events.latest(visit.seat, EVENTS)])


def _retry(visit: PageRequest) -> Response:
    return _json({"retried": events.retry(visit.seat)})


def _approvals(visit: PageRequest) -> Response:
    return _json([request.as_json() for request in approvals.pending(visit.seat)])


def _approve(visit: PageRequest) -> Response:
    if (outcome := approvals.approve(Call(visit.seat), visit.id)).result != "done":
        raise RouterError(f"it was approved, and {outcome.result}: {outcome.reason}")
    return _json(outcome.as_json())


def _deny(visit: PageRequest) -> Response:
    return _json(approvals.deny(Call(visit.seat), visit.id, visit.form(_Denial).reason).as_json())


ROUTES = [
    Route("/api/threads", {"GET": _threads, "POST": _create}, for_tester=True),
    Route("/api/threads/{id}", {"GET": _thread}, for_tester=True),
    Route("/api/threads/{id}/messages", {"GET": _messages, "POST": _send}, for_tester=True),
    Route("/api/threads/{id}/stop", {"POST": _stop}, for_tester=True),
    Route("/api/notices", {"GET": _notices}, for_tester=True),
    Route("/api/claims", {"GET": _claims}),
    Route("/api/approvals", {"GET": _approvals}),
    Route("/api/approvals/{id}/approve", {"POST": _approve}),
    Route("/api/approvals/{id}/deny", {"POST": _deny}),
    Route("/api/records", {"GET": _records}),
    Route("/api/records/pause", {"POST": _pause}),
    Route("/api/records/resume", {"POST": _resume}),
    Route("/api/records/close", {"POST": _close}),
    Route("/api/events", {"GET": _events}),
    Route("/api/events/retry", {"POST": _retry}),
]
