"""Every work item at a glance, with those that need a human first."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from registry import Record, Session
from router.operations import overview
from router.operations.overview import Standing
from router.wiring import Seat

GROUPS = ("needs you", "open", "closed")


@dataclass(frozen=True)
class Card:
    record: Record
    standings: list[Standing]  # its own, then its pull requests'
    concerns: list[str]  # why it needs a human

    @property
    def group(self) -> str:
        if self.concerns:
            return "needs you"
        return "open" if self.record.live else "closed"

    @property
    def last_event(self) -> str:
        return max(each.session.text("lastEventAt") or each.session.created_at for each in self.standings)


class Board(NamedTuple):
    cards: list[Card]  # those that match the search
    totals: Counter[str]  # of all: cards by group, conversations by state, and "queued" deliveries
    faults: list[str]  # the records that cannot be read


def board(seat: Seat, search: str = "") -> Board:
    records, faults = seat.store.scan()
    cards = sorted(cards_of(seat, records), key=lambda card: card.last_event, reverse=True)
    cards.sort(key=lambda card: GROUPS.index(card.group))
    standings = [standing for card in cards for standing in card.standings]
    totals = Counter(card.group for card in cards) + Counter(map(state_of, standings))
    totals["queued"] = sum(standing.backlog.pending for standing in standings)
    return Board([card for card in cards if _matches(seat, card, search)], totals, list(map(str, faults)))


def cards_of(seat: Seat, records: list[Record]) -> list[Card]:
    families = [list(group) for _, group in groupby(overview.standings(seat, records), lambda each: each.record)]
    return [Card(family[0].record, family, [c for each in family for c in _concerns(each)]) for family in families]


def title_of(seat: Seat, session: Session) -> str:
    return session.text("title") or seat.inbox.memory.seen(session.ref).item.title or ""


def state_of(standing: Standing) -> str:
    return standing.presence


def _concerns(standing: Standing) -> list[str]:
    if standing.record.opened_by == "tester":
        return []
    backlog, concerns = standing.backlog, []
    if backlog.dead:
        concerns.append(f"{backlog.dead} dead " + ("delivery" if backlog.dead == 1 else "deliveries"))
    return concerns


def _matches(seat: Seat, card: Card, search: str) -> bool:
    if not (words := search.casefold().split()):
        return True
    text = " ".join(f"{each.session.ref} {title_of(seat, each.session)}" for each in card.standings).casefold()
    return all(word in text for word in words)
