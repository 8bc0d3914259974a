"""How a session on this seat stands, in brief or closely."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from registry import Record, Ref, Session, Unreadable
from router.harnesses import messages
from router.harnesses.messages import Message
from router.inbox.deliveries import Backlog
from router.operations import agents, overview
from router.operations.coordinating.verbs import Answer
from router.text import clean
from router.wiring import Seat

MESSAGE_LENGTH = 2000
SCROLLBACK = 1000


def at(seat: Seat, refs: Sequence[Ref]) -> list[Answer]:
    """Reads in the order in which a message travels, so that one on its way is always seen somewhere."""
    unrouted = {ref: seat.inbox.journal.unrouted_about(ref) for ref in refs}
    backlogs = seat.inbox.deliveries.backlogs()
    return [{"ref": str(ref)} | _brief(seat, ref, unrouted[ref], backlogs.get(ref, Backlog())) for ref in refs]


def closely(seat: Seat, ref: Ref, limit: int) -> Answer:
    record = seat.store.require(ref)
    said = _messages(seat, record)[-limit:] if limit else []
    return at(seat, [ref])[0] | {
        "cwd": record.text("cwd"),
        "pull_requests": [
            {"ref": str(e.ref), "url": e.url, "state": _state(seat, record, e)} for e in record.endpoints
        ],
        "compactions": asdict(agents.compactions(seat, ref)),
        "messages": [{"role": message.role, "text": _shortened(clean(message.text))} for message in said],
    }


def _brief(seat: Seat, ref: Ref, unrouted: int, backlog: Backlog) -> Answer:
    try:
        record = seat.store.get(ref)
    except Unreadable as error:
        return {"state": "unreachable", "reason": str(error)}
    if not record:
        return {"state": "deleted"}
    return {
        "ref": str(record.ref),
        "parent": str(record.parent) if record.parent else None,
        "title": record.text("title"),
        "state": _state(seat, record, record),
        "harness": record.harness,
        "queued": unrouted + backlog.pending,
        "undeliverable": backlog.dead,
        "reason": backlog.reason if record.live else record.text("closedReason") or None,
        "created_at": record.created_at,
    }


def _state(seat: Seat, record: Record, session: Session) -> str:
    return agents.condition(seat, record, session).state if session.status == "active" else session.status


def _messages(seat: Seat, record: Record) -> list[Message]:
    """From its transcript or, for an agent that names none, the lines of its pane."""
    transcript = seat.runs.activity(record.binding.stamp).transcript if record.binding else ""
    if transcript and (said := messages.latest(Path(transcript))):
        return said
    pane = overview.standings(seat, [record])[0].pane
    lines = seat.terminal.capture(pane, SCROLLBACK).splitlines() if pane else []
    return [Message("screen", line) for line in lines if line.strip()]


def _shortened(text: str) -> str:
    rest = len(text) - MESSAGE_LENGTH
    return text if rest <= 0 else f"{text[:MESSAGE_LENGTH]}\n[cut here: {rest:,} more characters]"
