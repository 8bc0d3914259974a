"""Finds a conversation's pane: the one it has, one to adopt, or one that we start."""

import secrets
import shutil
import uuid
from collections import Counter

from registry import Record, Ref, Session, Store
from registry.records import Binding
from router.dispatch import adoption
from router.errors import Undeliverable, Wait
from router.harnesses import Harness, Harnesses, Launch
from router.terminal import Pane, Terminal, agent_program, session_name
from router.text import one_line

STARTS = 3
READY_SCROLLBACK = 2000


class Panes:
    def __init__(self, store: Store, terminal: Terminal, harnesses: Harnesses) -> None:
        self._store, self._terminal, self._harnesses = store, terminal, harnesses
        self._starts: Counter[Ref] = Counter()

    def harness_of(self, record: Record, session: Session) -> Harness | None:
        name = session.harness or record.harness
        return self._harnesses.get(name) if name else None

    def reach(self, record: Record, session: Session) -> Pane:
        """The pane, ready for a prompt. Raises Wait, or Undeliverable if there can be none."""
        binding, harness = session.binding, self.harness_of(record, session)
        if not session.target or (binding and binding.spawned):
            pane = self._spawned(record, session, harness)
        else:
            pane = self._adopted(record, session, harness)
        if harness and harness.ready and not pane.ready:
            if not harness.ready.search(self._terminal.capture(pane, READY_SCROLLBACK)):
                raise Wait(f"{pane.session} does not show {harness.ready.pattern!r} yet", soon=True)
            self._terminal.mark_ready(pane)
        return pane

    def heard(self, session: Session) -> None:
        self._starts.pop(session.ref, None)

    def _adopted(self, record: Record, session: Session, harness: Harness | None) -> Pane:
        binding = session.binding
        pane = self._terminal.find(binding.stamp, binding.id) if binding else self._terminal.locate(session.target)
        if not pane or pane.dead:
            if session is not record or not record.live:
                raise Undeliverable(f"its pane, {session.target}, is gone")
            raise Wait(f"its pane, {session.target}, is gone; `router sessions register {record.ref}` adopts another")
        binding = binding or adoption.adopt(self._terminal, pane, harness)
        binding = binding._replace(id=pane.id, program=binding.program or agent_program(pane) or "")
        if binding != session.binding:
            self._bind(record, session, session.target, binding)
            pane = self._terminal.stamp(pane)
        adoption.require_agent(pane, session, binding.program)
        return pane

    def _spawned(self, record: Record, session: Session, harness: Harness | None) -> Pane:
        binding = session.binding
        pane = self._terminal.find(binding.stamp, binding.id) if binding else None
        if pane and not pane.dead:
            return pane
        if pane and self._starts[session.ref] >= STARTS:
            del self._starts[session.ref]
            last_words = one_line(self._terminal.capture(pane, 50)[-2000:])
            raise Undeliverable(f"its agent exited {STARTS} times before it heard anything: {last_words}")
        return self._spawn(record, session, harness)

    def _spawn(self, record: Record, session: Session, harness: Harness | None) -> Pane:
        cwd = session.cwd or record.cwd
        if not harness:
            raise Undeliverable(f"it has no pane, and no harness is known as {record.harness!r}")
        if not cwd or not cwd.is_dir():
            raise Undeliverable(f"its folder, {cwd}, does not exist")
        if not shutil.which(cwd / harness.program if "/" in harness.program else harness.program):
            raise Undeliverable(f"the program {harness.program} was not found")
        # Stored first: after a crash, the stamp finds the pane that was started, and no second one is.
        binding = session.binding or Binding("", secrets.token_hex(8), spawned=True)
        name, session_id = session_name(str(session.ref)), session.session_id or str(uuid.uuid4())
        self._bind(record, session, name, binding, harnessSessionId=session_id)
        start = harness.start(Launch(session.ref, session_id, cwd))
        self._starts[session.ref] += 1
        pane = self._terminal.spawn(name, binding.stamp, start.argv, cwd, start.env)
        self._bind(record, session, pane.session, binding._replace(id=pane.id))
        raise Wait("its agent is starting", soon=True)

    def _bind(self, record: Record, session: Session, target: str, binding: Binding, **fields: str) -> None:
        with self._store.edit(record.ref) as current:
            stored = current.session(session.ref)
            if not stored or (stored.target, stored.binding) != (session.target, session.binding):
                raise Wait("its record has just changed", soon=True)
            for each in (stored, session):
                each.bind(target, binding)
                each.data.update(fields)
