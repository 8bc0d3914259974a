"""The pages. Each hands its template a function for each section, so that one may fail without the others."""

import base64
import hashlib
import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse, RedirectResponse, Response

from registry import NoRecord, Ref, StoreError
from registry.records import timestamp
from router.console import board
from router.console.auth import POLICY, Denied
from router.console.routes import PageRequest, Route
from router.coordinator import approvals, calls, tasks
from router.coordinator.status import ListSeats
from router.coordinator.verbs import Call
from router.errors import RouterError, UsageError, Wait
from router.operations import agents, events, loops, threads
from router.operations.naming import ref_of
from router.principals import NotFound, Principal
from router.text import clean

# Turns templates into pages. Whatever they print is cleaned and escaped.

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class Attempt(NamedTuple):
    value: Any = None
    fault: str | None = None


def draw(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _attempt(load: Callable[[], object]) -> Attempt:
    """A section that cannot be read says so, and the rest of its page is drawn."""
    try:
        return Attempt(load())
    except (RouterError, StoreError, Wait, OSError) as error:
        return Attempt(fault=str(error))


def _duration(seconds: float) -> str:
    return next((f"{seconds / size:.0f} {unit}" for size, unit in _UNITS if seconds >= size), f"{seconds * 1e3:.0f} ms")


def _moment(at: float | str) -> Markup:
    """How long ago, or how soon. A record's times are whatever another program wrote."""
    try:
        seconds = datetime.fromisoformat(at).timestamp() if isinstance(at, str) else at
        exact, ago = timestamp(seconds), time.time() - seconds
    except (ValueError, OverflowError):
        return Markup()
    words = "just now" if abs(ago) < 60 else f"{_duration(ago)} ago" if ago > 0 else f"in {_duration(-ago)}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(exact, words)


def _web_url(url: str) -> str:
    """Escaping does not stop a `javascript:` link."""
    return url if re.match("https?://", url) else ""


def _item_url(ref: Ref | str) -> str:
    return f"/item?{urlencode({'ref': str(ref)})}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("router.console"),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else clean(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(attempt=_attempt)
_templates.filters.update(duration=_duration, moment=_moment, web_url=_web_url, item_url=_item_url)


ROWS = 50
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def refusal(principal: Principal, denial: Denied) -> Response:
    if denial.cause not in ("signed-out", "bad-host", "bad-origin"):
        return HTMLResponse(draw("refusal", principal=principal, denial=denial), denial.status, denial.headers)
    style = _file("console.css").decode()  # a stranger is served no file, so the page brings its own
    allowed = f"'sha256-{base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()}'"
    headers = denial.headers | {"content-security-policy": POLICY.format(styles=allowed)}
    return HTMLResponse(draw("door", principal=principal, denial=denial, style=style), denial.status, headers)


def _page(visit: PageRequest, template: str, **values: object) -> Response:
    return HTMLResponse(draw(template, principal=visit.principal, **values))


def _home(visit: PageRequest) -> Response:
    return RedirectResponse("/board" if visit.principal == "human" else "/chat", 303)


def _board(visit: PageRequest) -> Response:
    search, page = visit.query.get("q", ""), visit.query.get("page", "1")
    if not (page.isdecimal() and len(page) < 7 and int(page)):
        raise UsageError("`page` must be a number from 1")
    load = partial(board.board, visit.seat, search)
    return _page(visit, "board", board=load, search=search, page=int(page), rows=ROWS)


def _item(visit: PageRequest) -> Response:
    seat, ref = visit.seat, ref_of(visit.seat, visit.query.get("ref", ""))
    if not (seat.store.get(ref) or seat.store.records_listing(ref)):
        raise NoRecord(ref)
    record, session = agents.conversation(seat, ref)
    return _page(
        visit,
        "item",
        record=record,
        session=session,
        title=board.title_of(seat, session) or session.ref,
        card=cache(lambda: board.cards_of(seat, [record])[0]),
        output=partial(board.output, seat, record, ref),
        timeline=partial(events.latest, seat, ROWS, ref),
        tasks=partial(tasks.of, session),
        children=partial(board.children, seat, ref),
        graph=(walks := seat.loops) and (lambda: walks.has_loop(record, session) and loops.status(seat, ref).drawn()),
    )


def _events(visit: PageRequest) -> Response:
    seat, search, stuck = visit.seat, visit.query.get("q", "").strip(), "stuck" in visit.query

    def stories() -> list[events.Story]:
        return events.explain(seat, search)[::-1] if search else (events.stuck if stuck else events.latest)(seat, ROWS)

    day = partial(events.last_day, seat)
    return _page(visit, "events", stories=stories, day=day, search=search, stuck=stuck, rows=ROWS)


def _inbox(visit: PageRequest) -> Response:
    asked = partial(approvals.pending, visit.seat) if visit.principal == "human" else None
    latest = partial(events.notices, visit.seat, visit.principal)
    return _page(visit, "inbox", approvals=asked, notices=latest, rows=4 * ROWS)


def _chat(visit: PageRequest) -> Response:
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
        agent=lambda: board.watch(seat, [record])[0],
        messages=partial(threads.messages, seat, principal, visit.id),
    )


def _agents(visit: PageRequest) -> Response:
    seats = partial(calls.perform, Call(visit.seat), ListSeats, {})
    return _page(visit, "agents", agents=partial(board.running, visit.seat), seats=seats)


def _static(visit: PageRequest) -> Response:
    if visit.id not in _STATIC:
        raise NotFound("there is no such file")
    return Response(_file(visit.id), media_type=_STATIC[visit.id])


@cache
def _file(name: str) -> bytes:
    return (files("router.console") / "static" / name).read_bytes()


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
