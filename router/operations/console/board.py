"""Every work item at a glance, with those that need a human first."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from registry import Record, Ref
from router.operations.console import monitoring
from router.operations.console.monitoring import Watched
from router.operations.coordinating import approvals
from router.operations.coordinating.family import Family
from router.wiring import Seat

GROUPS = ("needs you", "open", "closed")


class Concern(NamedTuple):
    ref: Ref  # the conversation
    text: str
    in_inbox: bool = False  # that is where it is settled


@dataclass(frozen=True)
class Card:
    record: Record
    conversations: list[Watched]  # its own, then its pull requests'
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


def board(seat: Seat, search: str = "") -> Board:
    records, faults = seat.store.scan()
    cards = sorted(cards_of(seat, records), key=lambda card: card.last_event, reverse=True)
    cards.sort(key=lambda card: GROUPS.index(card.group))
    conversations = [each for card in cards for each in card.conversations]
    totals = Counter(card.group for card in cards) + Counter(each.state for each in conversations)
    totals["queued"] = sum(each.backlog.pending for each in conversations)
    words = search.casefold().split()
    return Board([card for card in cards if not words or _matches(card, words)], totals, list(map(str, faults)))


def cards_of(seat: Seat, records: list[Record]) -> list[Card]:
    asks = [
        Concern(ask.caller, f"Asks for your approval: {ask.verb}", in_inbox=True) for ask in approvals.pending(seat)
    ]
    families = groupby(monitoring.watch(seat, records), lambda each: each.record)
    return [_card(record, list(conversations), asks) for record, conversations in families]


def children(seat: Seat, ref: Ref) -> list[tuple[Ref, str, str]]:
    """Each one's ref, title and state."""
    family, found = Family(seat), []
    for child in family.children(ref):
        if record := seat.store.get(child):
            own = monitoring.watch(seat, [record])[0]
            found.append((child, own.title, own.state if record.status == "active" else record.status))
        else:
            found.append((child, "", f"on {family.seat_of(child)}"))
    return found


def _card(record: Record, conversations: list[Watched], asks: list[Concern]) -> Card:
    if record.opened_by == "tester":  # its troubles are the tester's
        return Card(record, conversations, [])
    concerns = [Concern(each.session.ref, text) for each in conversations for text in each.concerns()]
    return Card(record, conversations, concerns + [ask for ask in asks if record.session(ask.ref)])


def _matches(card: Card, words: list[str]) -> bool:
    text = " ".join(f"{each.session.ref} {each.title}" for each in card.conversations).casefold()
    return all(word in text for word in words)
