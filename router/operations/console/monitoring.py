"""Looking over an agent's shoulder: what it is doing, whether it needs a human, and what its pane shows."""

from collections.abc import Iterator
from functools import cached_property

from registry import Record, Ref, Session
from router.errors import RouterError
from router.harnesses.ledger import Count
from router.operations import agents, overview
from router.operations.overview import Standing
from router.wiring import Seat

SCROLLBACK = 200


class Watched:
    """One conversation. What costs a look-up waits until it is asked for: a page shows few of many."""

    def __init__(self, seat: Seat, standing: Standing) -> None:
        self._seat, self.standing = seat, standing
        self.record, self.session, self.backlog = standing.record, standing.session, standing.backlog
        self.state, self._trouble = self._condition()

    @cached_property
    def title(self) -> str:
        return title_of(self._seat, self.session)

    @property
    def compactions(self) -> Count | None:
        return self._seat.runs.ledger(self.session).count() if self.session.target else None

    def concerns(self) -> Iterator[str]:
        """Why it needs a human."""
        if self._trouble:
            yield f"Its agent {self._trouble}"
        if self.backlog.dead:
            yield f"{self.backlog.dead} dead " + ("delivery" if self.backlog.dead == 1 else "deliveries")
        if self.backlog.pending and self.backlog.reason and (self.session.status == "paused" or self._is_orphaned()):
            yield f"Events wait: {self.backlog.reason}"
        if self.session.live and self.standing.node == "unreadable":
            yield "Its loop's state cannot be read"
        elif self.session.live and self.standing.node and self._is_at_approval():
            yield f"Waits for your review at {self.standing.node}"

    def _condition(self) -> tuple[str, str]:
        standing = self.standing
        if standing.presence == "none":
            will_start = self.backlog.pending and self.record.status == "active"
            return ("starting" if will_start else "not started"), ""
        if standing.presence != "alive":
            return standing.presence, ""
        state, trouble = agents.condition(self._seat, self.record, self.session, standing.pane)
        return ("running" if state == "unknown" else state), trouble

    def _is_orphaned(self) -> bool:
        """An agent that we started comes back by itself, and an adopted one does not."""
        binding = self.session.binding
        return self.standing.presence in ("gone", "exited", "no agent") and not (binding and binding.spawned)

    def _is_at_approval(self) -> bool:
        loop = self._seat.loops.read(self.record, self.session) if self._seat.loops else None
        return bool(loop and loop.awaits("approval"))


def title_of(seat: Seat, session: Session) -> str:
    return session.text("title") or seat.inbox.memory.seen(session.ref).item.title or ""


def watch(seat: Seat, records: list[Record]) -> list[Watched]:
    """Each record, followed by its endpoints."""
    return [Watched(seat, standing) for standing in overview.standings(seat, records)]


def running(seat: Seat) -> list[Watched]:
    return [Watched(seat, each) for each in _answered(seat, seat.store.scan().records) if each.presence == "alive"]


def output(seat: Seat, record: Record, conversation: Ref) -> str | None:
    """The end of what its pane shows, or None if it has no pane."""
    standing = next(each for each in _answered(seat, [record]) if each.session.ref == conversation)
    return seat.terminal.capture(standing.pane, SCROLLBACK).rstrip() if standing.pane else None


def _answered(seat: Seat, records: list[Record]) -> list[Standing]:
    standings = overview.standings(seat, records)
    if any(standing.presence == "unknown" for standing in standings):
        raise RouterError("tmux does not answer")
    return standings
