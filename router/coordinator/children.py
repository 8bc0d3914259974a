"""What is done on the seat where a child lives: making its record, starting it, and reading its status."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from registry import Record, Ref, Repo, Session, Unreadable
from router.app import App
from router.coordinator.verbs import Answer
from router.errors import RouterError
from router.events import Event, Item
from router.harnesses import Harness, messages
from router.harnesses.messages import Message
from router.operations import agents, sessions, status
from router.operations.dispatching import dispatch
from router.operations.naming import url_of
from router.storage.deliveries import Backlog
from router.text import clean

# Making a child's record on this seat, and having its agent started.

START_TIMEOUT = 5.0  # for its pane to appear; one that takes longer starts all the same


class Placement(Struct, frozen=True, kw_only=True):
    ref: Ref
    harness: str  # asked for by name
    usual_harness: str  # its parent's
    repo: Repo | None  # that its family works on
    cwd: str  # its parent's, if that is on this seat


class Child(Struct, frozen=True, kw_only=True):
    ref: Ref
    parent: Ref | None
    depth: int
    title: str
    harness: str
    cwd: str
    message: str
    item: Item | None = None  # its issue, as it was when the call was prepared


def place(app: App, wish: Placement) -> Answer:
    """The harness, the folder and the issue that the child would have here."""
    _require_free(app, wish.ref)
    found = {"harness": _harness(app, wish).name, "cwd": str(_folder(app, wish))}
    if wish.ref.is_local:
        return found
    item = _item(app, wish.ref)
    trusted = app.contexts.policy(wish.ref.repo).may_link(item.author)
    return found | {"item": to_builtins(item), "by_stranger": bool(item.title or item.body) and not trusted}


def create(app: App, child: Child, actor: str) -> Answer:
    ref = child.ref
    _require_free(app, ref)
    if app.cluster:
        app.cluster.claims.adopt(ref)
    new = Record.new(ref, harness=child.harness, cwd=child.cwd, url=url_of(app, ref))
    new.put("parent", child.parent and str(child.parent))
    new.put("depth", child.depth)
    new.put("title", child.title)
    with app.store.edit(ref, create=new) as record:
        if record is not new:
            raise RouterError(f"{ref} has just been taken")
    key, repo = f"{ref.key}/start/{secrets.token_hex(6)}", None if ref.is_local else ref.repo
    start = Event(key=key, kind="start", repo=repo, ref=ref, actor=actor, at=time.time(), for_child=True)
    app.inbox.accept([replace(start, text=child.message, item=child.item)])
    if failure := _failure_to_start(app, ref, key):
        return {"error": f"{ref} could not be started, and is closed: {failure}"}
    return {"child_ref": str(ref)}


def _harness(app: App, wish: Placement) -> Harness:
    """Its parent's may be unknown on this seat."""
    if not wish.harness and (usual := app.agents.harness(wish.usual_harness)):
        return usual
    return agents.harness_named(app, wish.harness or app.config.routing.harness)


def _item(app: App, ref: Ref) -> Item:
    """From the forge, or else as it was last seen."""
    asked = app.lookups.item(Event(key=f"{ref.key}/start", kind="start", repo=ref.repo, ref=ref))
    item = asked or app.inbox.item_cache.seen(ref).item
    return replace(item, title=item.title and clean(item.title), body=item.body and clean(item.body), closes=None)


def _failure_to_start(app: App, ref: Ref, key: str) -> str | None:
    """Wait a little for the child's pane. If there can be none, close the child and say why."""
    dispatch(app)
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        entry = app.inbox.event_log.get(key)
        deliveries = app.inbox.deliveries.of_event(entry.seq) if entry else []
        if dead := next((delivery for delivery in deliveries if delivery.state == "dead"), None):
            sessions.close(app, ref, f"it could not be started: {dead.reason}", by_person=False)
            return dead.reason
        binding = app.store.require(ref).binding
        if binding and binding.id:
            break
        time.sleep(0.05)
    return None


def _require_free(app: App, ref: Ref) -> None:
    if app.store.get(ref):
        raise RouterError(f"{ref} has a record already; `send` to it, `delete` it, or choose another")
    if owner := app.store.record_owning(ref):
        raise RouterError(f"{ref} is a pull request of {owner.ref}")


def _folder(app: App, wish: Placement) -> Path:
    repo = wish.repo if wish.ref.is_local else wish.ref.repo
    entries = [app.config.repository(repo)] if repo else app.config.repos
    checkouts = [entry.checkout for entry in entries if entry and entry.checkout]
    inherited = [Path(wish.cwd)] if wish.cwd and repo == wish.repo else []
    if not (folders := inherited + checkouts if wish.ref.is_local else checkouts + inherited):
        which = f" for {repo.path}" if repo else ""
        raise RouterError(f"{wish.ref} has no folder to work in: [[repos]] has no entry with a `checkout`{which}")
    return folders[0]


# How a session on this seat stands, in brief or closely.

MESSAGE_LENGTH = 2000
SCROLLBACK = 1000


def summaries(app: App, refs: Sequence[Ref]) -> list[Answer]:
    """Reads in the order in which a message travels, so that one on its way is always seen somewhere."""
    unrouted = {ref: app.inbox.event_log.unrouted_about(ref) for ref in refs}
    backlogs = app.inbox.deliveries.backlogs()
    return [{"ref": str(ref)} | _brief(app, ref, unrouted[ref], backlogs.get(ref, Backlog())) for ref in refs]


def details(app: App, ref: Ref, limit: int) -> Answer:
    record = app.store.require(ref)
    said = _messages(app, record)[-limit:] if limit else []
    return summaries(app, [ref])[0] | {
        "cwd": record.text("cwd"),
        "pull_requests": [{"ref": str(e.ref), "url": e.url, "state": _state(app, record, e)} for e in record.endpoints],
        "compactions": asdict(agents.compactions(app, ref)),
        "messages": [{"role": message.role, "text": _shortened(clean(message.text))} for message in said],
    }


def _brief(app: App, ref: Ref, unrouted: int, backlog: Backlog) -> Answer:
    try:
        record = app.store.get(ref)
    except Unreadable as error:
        return {"state": "unreachable", "reason": str(error)}
    if not record:
        return {"state": "deleted"}
    return {
        "ref": str(record.ref),
        "parent": str(record.parent) if record.parent else None,
        "title": record.text("title"),
        "state": _state(app, record, record),
        "harness": record.harness,
        "queued": unrouted + backlog.pending,
        "undeliverable": backlog.dead,
        "reason": backlog.reason if record.live else record.text("closedReason") or None,
        "created_at": record.created_at,
    }


def _state(app: App, record: Record, session: Session) -> str:
    return agents.condition(app, record, session).state if session.status == "active" else session.status


def _messages(app: App, record: Record) -> list[Message]:
    """From its transcript or, for an agent that names none, the lines of its pane."""
    transcript = app.runs.activity(record.binding.stamp).transcript if record.binding else ""
    if transcript and (said := messages.latest(Path(transcript))):
        return said
    pane = status.statuses(app, [record])[0].pane
    lines = app.tmux.capture(pane, SCROLLBACK).splitlines() if pane else []
    return [Message("screen", line) for line in lines if line.strip()]


def _shortened(text: str) -> str:
    rest = len(text) - MESSAGE_LENGTH
    return text if rest <= 0 else f"{text[:MESSAGE_LENGTH]}\n[cut here: {rest:,} more characters]"
