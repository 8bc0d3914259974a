"""The status of each conversation: whether its pane and agent are there, and which deliveries wait for it."""

from collections.abc import Iterable
from dataclasses import dataclass

from registry import Record, Session
from router.app import App
from router.errors import RouterError
from router.storage.deliveries import Backlog
from router.tmux import Pane, PaneIndex, TmuxError, TmuxServer, agent_program, in_foreground


@dataclass(frozen=True)
class SessionStatus:
    record: Record
    session: Session  # the record itself, or one of its endpoints
    pane: Pane | None
    presence: str  # "alive", "no agent", "exited", "gone", "none" (it has no conversation) or "unknown"
    backlog: Backlog
    node: str  # where its loop stands; empty if it has none


def statuses(app: App, records: Iterable[Record]) -> list[SessionStatus]:
    """Return the status of each record, followed by those of its endpoints."""
    backlogs, panes = app.inbox.deliveries.backlogs(), _list_panes(app.tmux)
    node_of = app.loops.pointer if app.loops else lambda _record, _session: ""
    return [
        SessionStatus(
            record, session, *_presence(panes, session), backlogs.get(session.ref, Backlog()), node_of(record, session)
        )
        for record in records
        for session in (record, *record.endpoints)
    ]


def attach_to(tmux: TmuxServer, session: Session) -> None:
    """Show the conversation's pane at the caller's terminal."""
    from router.tmux.interactive import InteractiveTmux

    interactive = InteractiveTmux(tmux)
    if not (pane := interactive.panes().pane_of(session)):
        raise RouterError(f"{session.ref} has no pane to attach to")
    interactive.attach(pane)


def _list_panes(tmux: TmuxServer) -> PaneIndex | None:
    """Return None if tmux does not answer."""
    try:
        return tmux.index()
    except TmuxError:
        return None


def _presence(panes: PaneIndex | None, session: Session) -> tuple[Pane | None, str]:
    if not session.target:
        return None, "none"
    if not panes:
        return None, "unknown"
    if not (pane := panes.pane_of(session)):
        return None, "gone"
    if pane.dead:
        return pane, "exited"
    binding = session.binding
    program = binding.program if binding else ""
    running = (binding and binding.spawned) or (in_foreground(pane, program) if program else agent_program(pane))
    return pane, "alive" if running else "no agent"
