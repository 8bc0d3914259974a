"""What the pages show of each conversation, and the board of work items with those that need a human first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from registry import Record, Ref, Session
from router.app import App
from router.coordinator import approvals
from router.coordinator.tree import SessionTree
from router.errors import RouterError
from router.harnesses.ledger import Count
from router.operations import agents, status
from router.operations.status import SessionStatus

# Looking over an agent's shoulder: what it is doing, whether it needs a human, and what its pane shows.

SCROLLBACK = 200


class ConversationView:
    """One conversation. What costs a look-up waits until it is asked for: a page shows few of many."""

    def __init__(self, app: App, status: SessionStatus) -> None:
        self._app, self.status = app, status
        self.record, self.session, self.backlog = status.record, status.session, status.backlog
        self.state, self._trouble = self._condition()

    @cached_property
    def title(self) -> str:
        return title_of(self._app, self.session)

    @property
    def compactions(self) -> Count | None:
        return self._app.runs.ledger(self.session).count() if self.session.target else None

    def concerns(self) -> Iterator[str]:
        """Why it needs a human."""
        if self._trouble:
            yield f"Its agent {self._trouble}"
        if self.backlog.dead:
            yield f"{self.backlog.dead} dead " + ("delivery" if self.backlog.dead == 1 else "deliveries")
        if self.backlog.pending and self.backlog.reason and (self.session.status == "paused" or self._is_orphaned()):
            yield f"Events wait: {self.backlog.reason}"
        if self.session.live and self.status.node == "unreadable":
            yield "Its loop's state cannot be read"
        elif self.session.live and self.status.node and self._is_at_approval():
            yield f"Waits for your review at {self.status.node}"

    def _condition(self) -> tuple[str, str]:
        status = self.status
        if status.presence == "none":
            will_start = self.backlog.pending and self.record.status == "active"
            return ("starting" if will_start else "not started"), ""
        if status.presence != "alive":
            return status.presence, ""
        state, trouble = agents.condition(self._app, self.record, self.session, status.pane)
        return ("running" if state == "unknown" else state), trouble

    def _is_orphaned(self) -> bool:
        """An agent that we started comes back by itself, and an adopted one does not."""
        binding = self.session.binding
        return self.status.presence in ("gone", "exited", "no agent") and not (binding and binding.spawned)

    def _is_at_approval(self) -> bool:
        loop = self._app.loops.read(self.record, self.session) if self._app.loops else None
        return bool(loop and loop.awaits("approval"))


def title_of(app: App, session: Session) -> str:
    return session.text("title") or app.inbox.item_cache.seen(session.ref).item.title or ""


def watch(app: App, records: list[Record]) -> list[ConversationView]:
    """Each record, followed by its endpoints."""
    return [ConversationView(app, status) for status in status.statuses(app, records)]


def running(app: App) -> list[ConversationView]:
    return [
        ConversationView(app, each) for each in _answered(app, app.store.scan().records) if each.presence == "alive"
    ]


def output(app: App, record: Record, conversation: Ref) -> str | None:
    """The end of what its pane shows, or None if it has no pane."""
    status = next(each for each in _answered(app, [record]) if each.session.ref == conversation)
    return app.tmux.capture(status.pane, SCROLLBACK).rstrip() if status.pane else None


def _answered(app: App, records: list[Record]) -> list[SessionStatus]:
    statuses = status.statuses(app, records)
    if any(status.presence == "unknown" for status in statuses):
        raise RouterError("tmux does not answer")
    return statuses


# Every work item at a glance, with those that need a human first.

GROUPS = ("needs you", "open", "closed")


class Concern(NamedTuple):
    ref: Ref  # the conversation
    text: str
    in_inbox: bool = False  # that is where it is settled


@dataclass(frozen=True)
class Card:
    record: Record
    conversations: list[ConversationView]  # its own, then its pull requests'
    concerns: list[Concern]

    @property
    def group(self) -> str:
        if self.concerns:
            return "needs you"
        return "open" if self.record.live else "closed"

    @property
    def last_event(self) -> str:
        return max(each.session.text("lastEventAt") or each.session.created_at for each in self.conversations)


class Board(NamedTuple):
    cards: list[Card]  # those that match the search
    totals: Counter[str]  # of all: cards by group, conversations by state, and "queued" deliveries
    faults: list[str]  # the records that cannot be read


def board(app: App, search: str = "") -> Board:
    records, faults = app.store.scan()
    cards = sorted(cards_of(app, records), key=lambda card: card.last_event, reverse=True)
    cards.sort(key=lambda card: GROUPS.index(card.group))
    conversations = [each for card in cards for each in card.conversations]
    totals = Counter(card.group for card in cards) + Counter(each.state for each in conversations)
    totals["queued"] = sum(each.backlog.pending for each in conversations)
    words = search.casefold().split()
    return Board([card for card in cards if not words or _matches(card, words)], totals, list(map(str, faults)))


def cards_of(app: App, records: list[Record]) -> list[Card]:
    asks = [Concern(ask.caller, f"Asks for your approval: {ask.verb}", in_inbox=True) for ask in approvals.pending(app)]
    families = groupby(watch(app, records), lambda each: each.record)
    return [_card(record, list(conversations), asks) for record, conversations in families]


def children(app: App, ref: Ref) -> list[tuple[Ref, str, str]]:
    """Each one's ref, title and state."""
    session_tree, found = SessionTree(app), []
    for child in session_tree.children(ref):
        if record := app.store.get(child):
            own = watch(app, [record])[0]
            found.append((child, own.title, own.state if record.status == "active" else record.status))
        else:
            found.append((child, "", f"on {session_tree.seat_of(child)}"))
    return found


def _card(record: Record, conversations: list[ConversationView], asks: list[Concern]) -> Card:
    if record.opened_by == "tester":  # its troubles are the tester's
        return Card(record, conversations, [])
    concerns = [Concern(each.session.ref, text) for each in conversations for text in each.concerns()]
    return Card(record, conversations, concerns + [ask for ask in asks if record.session(ask.ref)])


def _matches(card: Card, words: list[str]) -> bool:
    text = " ".join(f"{each.session.ref} {each.title}" for each in card.conversations).casefold()
    return all(word in text for word in words)
