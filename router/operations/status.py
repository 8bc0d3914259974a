"""How each conversation stands: whether its pane is really there, and what waits for it."""

from collections.abc import Iterable
from dataclasses import dataclass

from registry import Record, Ref, Session
from router.app import App
from router.errors import RouterError
from router.storage.deliveries import Backlog
from router.tmux import Pane, TmuxError, agent_program, in_foreground


@dataclass(frozen=True)
class SessionStatus:
    record: Record
    session: Session  # the record itself, or one of its endpoints
    pane: Pane | None
    presence: str  # "alive", "no agent", "exited", "gone", "none" (it has no conversation) or "unknown"
    backlog: Backlog
    node: str  # where its loop stands; empty if it has none


def statuses(app: App, records: Iterable[Record]) -> list[SessionStatus]:
    """Each record, followed by its endpoints."""
    backlogs, panes = app.inbox.deliveries.backlogs(), _Panes(app)
    node_of = app.loops.pointer if app.loops else lambda _record, _session: ""
    return [
        SessionStatus(
            record, session, *panes.of(session), backlogs.get(session.ref, Backlog()), node_of(record, session)
        )
        for record in records
        for session in (record, *record.endpoints)
    ]


def attach_argv(app: App, ref: Ref) -> list[str]:
    status = statuses(app, [app.store.require(ref)])[0]
    if not status.pane:
        raise RouterError(f"{ref} has no pane to attach to")
    return app.tmux.attach_argv(status.pane)


class _Panes:
    def __init__(self, app: App) -> None:
        try:
            panes, self._answered = app.tmux.panes(), True
        except TmuxError:
            panes, self._answered = [], False
        self._by_stamp = {pane.stamp: pane for pane in sorted(panes, key=lambda pane: not pane.dead)}
        self._by_target = {pane.id: pane for pane in panes} | {pane.session: pane for pane in panes if pane.active}

    def of(self, session: Session) -> tuple[Pane | None, str]:
        if not session.target:
            return None, "none"
        binding = session.binding
        pane = self._by_stamp.get(binding.stamp) if binding else self._by_target.get(session.target)
        if not pane:
            return None, "gone" if self._answered else "unknown"
        if pane.dead:
            return pane, "exited"
        program = binding.program if binding else ""
        running = (binding and binding.spawned) or (in_foreground(pane, program) if program else agent_program(pane))
        return pane, "alive" if running else "no agent"
