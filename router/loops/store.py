"""The loops of a seat's records: where each one's state is stored, how it changes, and how assignments are queued."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from registry import Record, Session, Store, StoreError, Unreadable, files
from router import clock
from router.config import Config
from router.errors import StorageError
from router.events import Event
from router.home import Home
from router.loops import assignments, gates, graphs, questions, state
from router.loops.loop import Loop
from router.outbound.notices import Notices
from router.questions import Questions
from router.storage import Inbox

log = logging.getLogger(__name__)

LOCK_TIMEOUT = 2.0
UNREADABLE = "unreadable"  # what `pointer` returns in place of a node


class LoopStore:
    def __init__(self, home: Home, config: Config, inbox: Inbox, store: Store, notices: Notices) -> None:
        self._home, self._inbox, self._store, self._notices = home, inbox, store, notices
        self._questions = Questions(inbox.db, lambda: notices)
        self.graphs = graphs.configured(config)

    def read(self, record: Record, session: Session) -> Loop | None:
        """Return the session's loop, or None if it has not begun. Raises Unreadable."""
        found = self.has_loop(record, session) and state.read(self._folder(session))
        return self._loop(record, session, found) if found else None

    def pointer(self, record: Record, session: Session) -> str:
        """Return the loop's node for a listing: "" if there is no loop, or UNREADABLE."""
        try:
            loop = self.read(record, session)
        except Unreadable:
            return UNREADABLE
        return loop.state.node if loop else ""

    def is_unfinished(self, record: Record, session: Session) -> bool:
        """Return True if the session has a loop that is not complete.

        That includes one that has yet to begin, that was ended early, or that cannot be read.
        """
        needs_loop = self.has_loop(record, session) or (session.live and record.ref.repo in self.graphs)
        return needs_loop and self.pointer(record, session) != graphs.END

    def inner(self, record: Record) -> Iterator[Loop | str]:
        """Yield the loop of each pull request, or the reason why it is not known."""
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
        """Lock the loop and yield it, beginning it if needed. A move is stored before its assignment is queued."""
        folder = self._folder(session)
        try:
            self._home.folder(*folder.relative_to(self._home.state).parts)
            with files.locked(folder / ".lock", LOCK_TIMEOUT):
                stored = self.read(record, session)
                before = stored and state.encode(stored.state)
                loop = stored or self._new_loop(record, session)
                yield loop
                if state.encode(loop.state) != before:
                    state.write(folder, loop.state)
                if _owes_assignment(loop) and self._assign(record, loop):
                    loop.state.assigned = True
                    state.write(folder, loop.state)
                with suppress(StorageError):  # the next sweep tries again
                    questions.follow(self._questions, loop, state.folder_name(session))
        except OSError as error:
            raise StoreError(f"the loop of {session.ref} cannot be written in {folder}: {error.strerror}") from error

    def with_folders(self, record: Record) -> Record:
        """Return the record, after naming a folder in it for each loop that is to begin."""
        if record.ref.repo in self.graphs and self._without_folder(record):
            with self._store.edit(record.ref) as record:
                for session in self._without_folder(record):
                    session.put(state.FOLDER_KEY, self._new_folder(record, session))
        return record

    def has_loop(self, record: Record, session: Session) -> bool:
        return record.ref.repo in self.graphs and bool(state.folder_name(session))

    def catch_up(self, record: Record, session: Session, by: str = "", event: str = "") -> Loop:
        """Bring a loop up to date with its item, and return it.

        This begins the loop, applies a push, close, reopening or merge, and queues the assignment.
        """
        if loop := self.read(record, session):  # mostly there is nothing to do, which needs no lock
            before = state.encode(loop.state)
            self._follow(loop, session, by, event)
            in_step = questions.is_in_step(self._questions, loop, state.folder_name(session))
            if in_step and state.encode(loop.state) == before and not _owes_assignment(loop):
                return loop
        with self.edit(record, session) as loop:
            current = self._store.require(record.ref).session(session.ref) or session
            self._follow(loop, current, by, event)
        return loop

    def hear(self, record: Record, session: Session, verdict: gates.Verdict) -> None:
        with self.edit(record, session) as loop:
            gates.hear(loop, verdict)
        if text := gates.why_ignored(loop, verdict):
            self._notices.tell(f"loop/{verdict.event}", loop.ref, text)

    def announce_release(self, record: Record) -> None:
        """Tell the work item's agent to advance, once every pull request's loop is complete.

        A pull request never moves the outer loop itself.
        """
        with suppress(Unreadable):
            outer = self.read(record, record)
            if not (outer and outer.awaits("inner-loops")) or outer.state.ended:
                return
            inner = list(self.inner(record))
            ends = [loop.state.entered_at for loop in inner if isinstance(loop, Loop) and loop.complete]
            if len(ends) == len(inner):
                occasion = f"released/{outer.state.entered_at}/{max(ends, default=0)}"
                self._queue_message(outer, occasion, assignments.release(outer, any_pulls=bool(inner)))

    def withdraw_orphaned_questions(self) -> None:
        """Withdraw the question of each gate whose loop is in no record any more, as after a reset."""
        questions.withdraw_orphaned(self._questions, self._store, self.has_loop)

    def _follow(self, loop: Loop, session: Session, by: str, event: str) -> None:
        seen = self._inbox.item_cache.seen(session.ref)
        loop.follow_head(seen.item.head or "", seen.pushed)
        loop.follow_item(session.live, seen.item.state == "merged", by, event)

    def _without_folder(self, record: Record) -> list[Session]:
        """Return the sessions that need a loop and have no folder yet.

        One that was merged before we learned of it gets a loop too, so that what it skipped is on record.
        """
        sessions = (record, *record.endpoints) if record.live else ()
        return [each for each in sessions if not state.folder_name(each) and (each.live or self._merged(each))]

    def _merged(self, session: Session) -> bool:
        return self._inbox.item_cache.seen(session.ref).item.state == "merged"

    def _assign(self, record: Record, loop: Loop) -> bool:
        text = assignments.assignment(loop, None if record.target else record.cwd)
        return self._queue_message(loop, loop.visit, text)

    def _queue_message(self, loop: Loop, occasion: str, text: str) -> bool:
        """Queue a message, once for each occasion. Return False if that failed; it is then tried again later."""
        key = loop.key(occasion)
        event = Event(key=key, kind="message", ref=loop.ref, actor=f"the {loop.graph.name} loop", text=text)
        try:
            self._inbox.accept([event])
        except StorageError as error:
            log.warning("the assignment for %s is not queued yet: %s", loop.ref, error)
            return False
        return True

    def _new_loop(self, record: Record, session: Session) -> Loop:
        pull = self._is_pull(record, session)
        graph = self.graphs[record.ref.repo].of(pull)
        fresh = state.LoopState(graph=graph.name, node=graph.start, entered_at=clock.now(), pull=pull)
        loop = self._loop(record, session, fresh)
        loop.note("began")
        return loop

    def _is_pull(self, record: Record, session: Session) -> bool:
        ref = session.ref
        if ref != record.ref or ref.merge_request:
            return True
        return self._inbox.item_cache.seen(ref).item.pull or bool(re.search(r"/pulls?/[0-9]+$", session.url))

    def _loop(self, record: Record, session: Session, loop_state: state.LoopState) -> Loop:
        graph = self.graphs[record.ref.repo].of(loop_state.pull)
        return Loop(record.ref, session.ref, graph, loop_state, state.specs(record), state.own_specs(session))

    def _folder(self, session: Session) -> Path:
        return self._home.state / state.ROOT / state.folder_name(session)

    def _new_folder(self, record: Record, session: Session) -> str:
        if session is record:
            return state.new_outer_folder(self._home.folder(state.ROOT), record.ref)
        return state.inner_folder(record, session.ref)


def _owes_assignment(loop: Loop) -> bool:
    return not (loop.state.assigned or loop.state.ended or loop.state.merged)
