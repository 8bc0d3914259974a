"""Finds a conversation's pane: the one it has, or one to adopt."""

from pathlib import Path

from registry import Record, Session, Store
from router.dispatch.delivery import adoption
from router.dispatch.delivery.binding import bind
from router.errors import Undeliverable, Wait
from router.harnesses import Harness, Launch
from router.terminal import Pane, Terminal, agent_program


class Panes:
    def __init__(self, store: Store, terminal: Terminal) -> None:
        self._store, self._terminal = store, terminal

    def find(self, record: Record, session: Session, harness: Harness | None, start: bool) -> tuple[Pane, str] | None:
        """The pane, with a name for the agent's process in it. None if we are to start one."""
        binding = session.binding
        if not session.target:
            return None
        pane = self._terminal.find(binding.stamp, binding.id) if binding else self._terminal.locate(session.target)
        if binding and binding.spawned:
            return (pane, f"{pane.stamp}:{pane.pid}") if pane and not pane.dead else None
        if pane and not pane.dead:
            return self._adopted(record, session, harness, pane)
        if start or _can_resume(session, harness):
            return None
        if session is not record or not record.live:
            raise Undeliverable(f"its pane, {session.target}, is gone")
        raise Wait(f"its pane, {session.target}, is gone; `router sessions register {record.ref}` adopts another")

    def _adopted(self, record: Record, session: Session, harness: Harness | None, pane: Pane) -> tuple[Pane, str]:
        binding = session.binding or adoption.adopt(self._terminal, pane, harness)
        binding = binding._replace(id=pane.id, program=binding.program or agent_program(pane) or "")
        if binding != session.binding:
            bind(self._store, record, session, session.target, binding)
            pane = self._terminal.stamp(pane)
        return pane, f"{pane.stamp}:{adoption.require_agent(pane, session, binding.program)}"


def _can_resume(session: Session, harness: Harness | None) -> bool:
    if not (harness and session.session_id):
        return False
    start = harness.resume(Launch(session.ref, session.session_id, session.cwd or Path()))
    return bool(start and start.remembers)
