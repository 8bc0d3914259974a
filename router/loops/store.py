"""The loops of a seat's records: where each one's state lies, how it is changed, and how its assignment goes out."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from registry import Record, Session, Store, StoreError, Unreadable, files
from router.config import Config
from router.errors import StorageError
from router.events import Event, digest
from router.home import Home
from router.loops import assignments, gates, graphs, state
from router.loops.loop import Loop
from router.outbound.notices import Notices
from router.storage import Inbox

log = logging.getLogger(__name__)

LOCK_TIMEOUT = 2.0


class LoopStore:
    def __init__(self, home: Home, config: Config, inbox: Inbox, store: Store, notices: Notices) -> None:
        self._home, self._inbox, self._store, self._notices = home, inbox, store, notices
        self.graphs = graphs.configured(config)

    def read(self, record: Record, session: Session) -> Loop | None:
        """None if it has not begun. Raises Unreadable."""
        found = self.has_loop(record, session) and state.read(self._folder(session))
        return self._loop(record, session, found) if found else None

    def pointer(self, record: Record, session: Session) -> str:
        """For a listing."""
        try:
            loop = self.read(record, session)
        except Unreadable:
            return "unreadable"
        return loop.state.node if loop else ""

    def is_unfinished(self, record: Record, session: Session) -> bool:
        """So is a loop that is yet to begin, that was ended on its way, or that cannot be read."""
        walks_one = self.has_loop(record, session) or (session.live and record.ref.repo in self.graphs)
        return walks_one and self.pointer(record, session) != graphs.END

    def inner(self, record: Record) -> Iterator[Loop | str]:
        """The loop of each pull request, or why it is not known."""
        for endpoint in record.endpoints:
            try:
                if loop := self.read(record, endpoint):
                    yield loop
                elif endpoint.live or self.has_loop(record, endpoint):
                    yield f"the loop of {endpoint.ref} has not begun"
            except Unreadable as fault:
                yield f"the loop of {endpoint.ref} is not known: {fault}"

    @contextmanager
    def edit(self, record: Record, session: Session) -> Iterator[Loop]:
        """Lend the loop, begun if need be. The move is stored before its assignment is queued."""
        folder = self._folder(session)
        try:
            self._home.folder(*folder.relative_to(self._home.state).parts)
            with files.locked(folder / ".lock", LOCK_TIMEOUT):
                stored = self.read(record, session)
                before = stored and state.encode(stored.state)
                loop = stored or self._begun(record, session)
                yield loop
                if state.encode(loop.state) != before:
                    state.write(folder, loop.state)
                if _owes_assignment(loop) and self._assign(record, loop):
                    loop.state.assigned = True
                    state.write(folder, loop.state)
        except OSError as error:
            raise StoreError(f"the loop of {session.ref} cannot be written in {folder}: {error.strerror}") from error

    def with_folders(self, record: Record) -> Record:
        """The record, with a folder named for each loop that is to begin."""
        if record.ref.repo in self.graphs and self._without_folder(record):
            with self._store.edit(record.ref) as record:
                for session in self._without_folder(record):
                    session.put(state.FOLDER_KEY, self._new_folder(record, session))
        return record

    def has_loop(self, record: Record, session: Session) -> bool:
        return record.ref.repo in self.graphs and bool(state.folder_name(session))

    def catch_up(self, record: Record, session: Session, by: str = "", event: str = "") -> Loop:
        """Bring one loop in line with its item: begun, pushed to, ended, resumed or merged, its assignment queued."""
        if loop := self.read(record, session):  # mostly there is nothing to do, which needs no lock
            before = state.encode(loop.state)
            self._follow(loop, session, by, event)
            if state.encode(loop.state) == before and not _owes_assignment(loop):
                return loop
        with self.edit(record, session) as loop:
            current = self._store.require(record.ref).session(session.ref) or session
            self._follow(loop, current, by, event)
        return loop

    def hear(self, record: Record, session: Session, verdict: gates.Verdict) -> None:
        with self.edit(record, session) as loop:
            gates.hear(loop, verdict)
        if text := gates.why_wasted(loop, verdict):
            self._notices.tell(f"loop/{verdict.event}", loop.ref, text)

    def announce_release(self, record: Record) -> None:
        """A pull request never moves the outer loop, so its conversation is told that it can now move itself."""
        with suppress(Unreadable):
            outer = self.read(record, record)
            if not (outer and outer.awaits("inner-loops")) or outer.state.ended:
                return
            inner = list(self.inner(record))
            ends = [loop.state.entered_at for loop in inner if isinstance(loop, Loop) and loop.complete]
            if len(ends) == len(inner):
                occasion = f"released/{outer.state.entered_at}/{max(ends, default=0)}"
                self._say(outer, occasion, assignments.release(outer, any_pulls=bool(inner)))

    def _follow(self, loop: Loop, session: Session, by: str, event: str) -> None:
        seen = self._inbox.item_cache.seen(session.ref)
        loop.follow_head(seen.item.head or "", seen.pushed)
        loop.follow_item(session.live, seen.item.state == "merged", by, event)

    def _without_folder(self, record: Record) -> list[Session]:
        """One that was merged before we heard of it gets a loop too, so that what it skipped is on record."""
        sessions = (record, *record.endpoints) if record.live else ()
        return [each for each in sessions if not state.folder_name(each) and (each.live or self._merged(each))]

    def _merged(self, session: Session) -> bool:
        return self._inbox.item_cache.seen(session.ref).item.state == "merged"

    def _assign(self, record: Record, loop: Loop) -> bool:
        text = assignments.assignment(loop, None if record.target else record.cwd)
        resumptions = sum(step.action == "resumed" for step in loop.state.trail)
        return self._say(loop, f"{loop.state.entered_at}/{resumptions}", text)

    def _say(self, loop: Loop, occasion: str, text: str) -> bool:
        """Once for each occasion. Says whether it is queued; what is not is tried again later."""
        key = f"loop/{loop.ref.key}/{loop.state.node}/{digest(loop.owner.key, occasion)}"
        event = Event(key=key, kind="message", ref=loop.ref, actor=f"the {loop.graph.name} loop", text=text)
        try:
            self._inbox.accept([event])
            if loop.awaits("approval"):
                self._notices.tell(key, loop.ref, f"{loop.ref} waits for approval at {loop.state.node}")
        except StorageError as error:
            log.warning("the assignment for %s is not queued yet: %s", loop.ref, error)
            return False
        return True

    def _begun(self, record: Record, session: Session) -> Loop:
        pull = self._is_pull(record, session)
        graph = self.graphs[record.ref.repo].of(pull)
        fresh = state.LoopState(graph=graph.name, node=graph.start, entered_at=time.time(), pull=pull)
        loop = self._loop(record, session, fresh)
        loop.note("began")
        return loop

    def _is_pull(self, record: Record, session: Session) -> bool:
        ref = session.ref
        if ref != record.ref or ref.merge_request:
            return True
        return self._inbox.item_cache.seen(ref).item.pull or bool(re.search(r"/pulls?/[0-9]+$", session.url))

    def _loop(self, record: Record, session: Session, stands: state.LoopState) -> Loop:
        graph = self.graphs[record.ref.repo].of(stands.pull)
        return Loop(record.ref, session.ref, graph, stands, state.specs(record), state.own_specs(session))

    def _folder(self, session: Session) -> Path:
        return self._home.state / state.ROOT / state.folder_name(session)

    def _new_folder(self, record: Record, session: Session) -> str:
        if session is record:
            return state.new_outer_folder(self._home.folder(state.ROOT), record.ref)
        return state.inner_folder(record, session.ref)


def _owes_assignment(loop: Loop) -> bool:
    return not (loop.state.assigned or loop.state.ended or loop.state.merged)
