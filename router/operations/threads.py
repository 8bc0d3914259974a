"""A thread is a conversation that someone opened in the console: a `local:` record, with messages and replies."""

import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from registry import Record, Ref, RefError, Unreadable
from registry.records import timestamp
from router import clock, principals
from router.agents.prompts import TEXT_LIMIT
from router.app import App
from router.errors import RouterError, UsageError
from router.events import Event
from router.operations import agents, events, sessions
from router.operations.dispatching import dispatch
from router.principals import NotFound, Principal, require_human
from router.text import clean, one_line

TITLE_LIMIT = 80
TESTER_THREADS = 10  # open at once, so that a tester cannot take all of the seat's agents
SHOWN = 500
_opening = threading.Lock()


def create(
    app: App, principal: Principal, text: str = "", title: str = "", harness: str = "", repo: str = ""
) -> Record:
    """Open a thread. Its agent starts with the first message, in a worktree of `repo` or else in an empty folder."""
    if harness or repo:
        require_human(principal)
    if not (checkout := checkouts(app).get(repo.strip().lower())) and repo:
        raise UsageError(f"{repo[:80]!r} has no checkout; there are: {', '.join(checkouts(app)) or 'none'}")
    known = agents.harness_named(app, harness or app.config.routing.harness)
    text = text.strip() and checked(text)
    ref = Ref.parse(("local:chat-" if principal == "human" else principals.TESTER_PREFIX) + secrets.token_hex(4))
    with _opening:
        if principal == "tester" and sum(thread.live for thread in listed(app, principal)) >= TESTER_THREADS:
            raise RouterError(f"the tester has {TESTER_THREADS} open threads, which is the limit; stop one")
        new = Record.new(ref, harness=known.name, cwd=str(checkout or app.home.folder("threads", id_of(ref))))
        with app.store.edit(ref, create=new) as record:
            record.data.update(openedBy=principal, title=one_line(title or text, TITLE_LIMIT) or "New thread")
    if text:
        send(app, principal, id_of(ref), text)
    return record


def checkouts(app: App) -> dict[str, Path]:
    return {app.config.repo_of(entry).key: entry.checkout for entry in app.config.repos if entry.checkout}


def listed(app: App, principal: Principal) -> list[Record]:
    """Return the threads that this principal may see: open ones first, and among each the newest first."""
    threads = [record for record in app.store.scan().records if _may_see(principal, record)]
    return sorted(threads, key=lambda thread: (thread.live, thread.created_at), reverse=True)


def opened(app: App, principal: Principal, thread_id: str) -> Record:
    """Return a thread's record, or raise NotFound. To the tester, a thread that is not its own does not exist."""
    hidden = (RefError, Unreadable) if principal == "tester" else (RefError,)
    with suppress(*hidden):
        record = app.store.get(Ref.parse(f"local:{thread_id.removeprefix('local:')}"))
        if record and _may_see(principal, record):
            return record
    raise NotFound("there is no such thread")


def send(app: App, principal: Principal, thread_id: str, text: str) -> str:
    """Queue a message for the thread's agent, and return its key."""
    thread = opened(app, principal, thread_id)
    if not thread.live:
        raise RouterError("this thread was stopped; open a new one")
    key = _say(app, thread, "message", principal, text)
    dispatch(app)
    return key


def reply(app: App, conversation: Ref, text: str) -> None:
    """Store the agent's answer in its thread."""
    thread = app.store.get(conversation)
    if not (thread and thread.opened_by):
        raise RouterError(f"{conversation} is not a thread of the console, so nobody would read a reply")
    _say(app, thread, "reply", "agent" if thread.opened_by == "human" else "tester's agent", text)


def messages(app: App, principal: Principal, thread_id: str) -> list[dict[str, Any]]:
    """Return the thread's latest messages and replies, oldest first."""
    stories = events.latest(app, SHOWN, opened(app, principal, thread_id).ref)
    return [_message(story) for story in reversed(stories) if story.event.kind in ("message", "reply")]


def stop(app: App, principal: Principal, thread_id: str) -> None:
    if (thread := opened(app, principal, thread_id)).live:
        sessions.close(app, thread.ref, f"stopped by the {principal}")


def id_of(ref: Ref) -> str:
    return ref.repo.path


def as_json(thread: Record) -> dict[str, Any]:
    return {
        "id": id_of(thread.ref),
        "ref": str(thread.ref),
        "title": thread.text("title"),
        "owner": thread.opened_by,
        "status": thread.status,
        "harness": thread.harness,
        "createdAt": thread.created_at,
    }


def _may_see(principal: Principal, record: Record) -> bool:
    return record.ref.is_local and bool(record.opened_by) and principal in ("human", record.opened_by)


def _say(app: App, thread: Record, kind: Literal["message", "reply"], actor: str, text: str) -> str:
    key, text = f"{thread.ref}/{kind}/{secrets.token_hex(6)}", checked(text)
    event = Event(
        key=key, kind=kind, ref=thread.ref, actor=actor, at=clock.now(), text=text, wants_reply=kind == "message"
    )
    app.inbox.accept([replace(event, bot=kind == "reply")])
    return key


def checked(text: str) -> str:
    if not (text := clean(text).strip()):
        raise UsageError("the message is empty")
    if len(text.encode()) > TEXT_LIMIT:
        raise UsageError(f"the message is over the limit of {TEXT_LIMIT >> 10} KiB; send it in parts")
    return text


def _message(story: events.Story) -> dict[str, Any]:
    event, is_reply = story.event, story.event.kind == "reply"
    reason = next((delivery.reason for delivery in story.deliveries), story.entry.reason)
    return {
        "key": event.key,
        "from": "agent" if is_reply else event.actor,
        "text": event.text,
        "at": timestamp(story.entry.received_at),
        "state": "delivered" if is_reply else story.outcome,
        "reason": None if is_reply else reason,
    }
