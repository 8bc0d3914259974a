"""The pages. Each hands its template a function for each section, so that one may fail without the others."""

import base64
import hashlib
from functools import cache, partial
from importlib.resources import files

from starlette.responses import HTMLResponse, RedirectResponse, Response

from registry import NoRecord
from router.errors import UsageError
from router.operations import agents, events, loops, notices
from router.operations.console import board, monitoring, threads, traffic
from router.operations.console.principals import NotFound, Principal
from router.operations.coordinating import approvals, calls, tasks
from router.operations.coordinating.seat_listing import ListSeats
from router.operations.coordinating.verbs import Call
from router.operations.naming import ref_of
from router.web.console.drawing import draw
from router.web.console.guards import POLICY, Denied
from router.web.console.visits import Route, Visit

ROWS = 50
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def refusal(principal: Principal, denial: Denied) -> Response:
    if denial.cause not in ("signed-out", "bad-host", "bad-origin"):
        return HTMLResponse(draw("refusal", principal=principal, denial=denial), denial.status, denial.headers)
    style = _file("console.css").decode()  # a stranger is served no file, so the page brings its own
    allowed = f"'sha256-{base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()}'"
    headers = denial.headers | {"content-security-policy": POLICY.format(styles=allowed)}
    return HTMLResponse(draw("door", principal=principal, denial=denial, style=style), denial.status, headers)


def _page(visit: Visit, template: str, **values: object) -> Response:
    return HTMLResponse(draw(template, principal=visit.principal, **values))


def _home(visit: Visit) -> Response:
    return RedirectResponse("/board" if visit.principal == "human" else "/chat", 303)


def _board(visit: Visit) -> Response:
    search, page = visit.query.get("q", ""), visit.query.get("page", "1")
    if not (page.isdecimal() and len(page) < 7 and int(page)):
        raise UsageError("`page` must be a number from 1")
    load = partial(board.board, visit.seat, search)
    return _page(visit, "board", board=load, search=search, page=int(page), rows=ROWS)


def _item(visit: Visit) -> Response:
    seat, ref = visit.seat, ref_of(visit.seat, visit.query.get("ref", ""))
    if not (seat.store.get(ref) or seat.store.records_listing(ref)):
        raise NoRecord(ref)
    record, session = agents.conversation(seat, ref)
    return _page(
        visit,
        "item",
        record=record,
        session=session,
        title=monitoring.title_of(seat, session) or session.ref,
        card=cache(lambda: board.cards_of(seat, [record])[0]),
        output=partial(monitoring.output, seat, record, ref),
        timeline=partial(events.latest, seat, ROWS, ref),
        tasks=partial(tasks.of, session),
        children=partial(board.children, seat, ref),
        graph=(walks := seat.loops) and (lambda: walks.has_loop(record, session) and loops.status(seat, ref).drawn()),
    )


def _events(visit: Visit) -> Response:
    seat, search, stuck = visit.seat, visit.query.get("q", "").strip(), "stuck" in visit.query

    def stories() -> list[events.Story]:
        return events.explain(seat, search)[::-1] if search else (traffic.stuck if stuck else events.latest)(seat, ROWS)

    day = partial(traffic.last_day, seat)
    return _page(visit, "events", stories=stories, day=day, search=search, stuck=stuck, rows=ROWS)


def _inbox(visit: Visit) -> Response:
    asked = partial(approvals.pending, visit.seat) if visit.principal == "human" else None
    latest = partial(notices.latest, visit.seat, visit.principal)
    return _page(visit, "inbox", approvals=asked, notices=latest, rows=4 * ROWS)


def _chat(visit: Visit) -> Response:
    seat, principal = visit.seat, visit.principal

    def listed() -> list[dict[str, str]]:
        return [threads.as_json(thread) for thread in threads.listed(seat, principal)]

    if not visit.id:
        harnesses, repos = (seat.harnesses.names(), threads.checkouts(seat)) if principal == "human" else ([], {})
        choices = {"harnesses": harnesses, "usual": seat.config.routing.harness, "repos": repos}
        return _page(visit, "chat", threads=listed, thread=None, **choices)
    record = threads.opened(seat, principal, visit.id)
    return _page(
        visit,
        "chat",
        threads=listed,
        thread=threads.as_json(record),
        agent=lambda: monitoring.watch(seat, [record])[0],
        messages=partial(threads.messages, seat, principal, visit.id),
    )


def _agents(visit: Visit) -> Response:
    seats = partial(calls.perform, Call(visit.seat), ListSeats, {})
    return _page(visit, "agents", agents=partial(monitoring.running, visit.seat), seats=seats)


def _static(visit: Visit) -> Response:
    if visit.id not in _STATIC:
        raise NotFound("there is no such file")
    return Response(_file(visit.id), media_type=_STATIC[visit.id])


@cache
def _file(name: str) -> bytes:
    return (files("router.web.console") / "static" / name).read_bytes()


ROUTES = [
    Route("/", {"GET": _home}, for_tester=True),
    Route("/chat", {"GET": _chat}, for_tester=True),
    Route("/chat/{id}", {"GET": _chat}, for_tester=True),
    Route("/inbox", {"GET": _inbox}, for_tester=True),
    Route("/static/{id}", {"GET": _static}, for_tester=True),
    Route("/board", {"GET": _board}),
    Route("/item", {"GET": _item}),
    Route("/events", {"GET": _events}),
    Route("/agents", {"GET": _agents}),
]
