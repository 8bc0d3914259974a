"""Changes to records. Each is committed with its plan and applied afterwards, so a crash in between loses nothing."""

import time
from collections.abc import Iterable

from registry import NoRecord, Record, Ref, Store, StoreError
from registry.files import locked
from router import clock
from router.errors import Wait
from router.routing.plans import Change, Link, Move, OpenRecord, SetStatus, Stop
from router.storage import Inbox, Interrupt, KVTable


class Behind(Wait):
    """A record has changes that could not be written yet."""

    def __init__(self, ref: Ref, reason: str) -> None:
        super().__init__(reason)
        self.ref = ref


class Outbox:
    def __init__(self, inbox: Inbox, store: Store) -> None:
        self._inbox, self._store = inbox, store
        self._lock_file = inbox.db.path.with_name("outbox.lock")  # commands apply changes too, beside the dispatcher
        self._changes = KVTable[Change](inbox.db, "changes", Change)
        self.applied = 0  # how many changes this process has written
        self._stuck: dict[Ref | None, str] = {}  # None stands for every record

    def add(self, seq: int, changes: Iterable[Change]) -> None:
        for number, change in enumerate(changes):
            self._changes.put(f"{seq:020}.{number:05}", change)

    def submit(self, change: SetStatus | Stop) -> None:
        """Store a change that a command asks for, and apply it. One that raises StoreError is dropped."""
        key = f"{self._inbox.event_log.last_seq():020}.at{time.time_ns()}"
        with locked(self._lock_file):
            if reason := (stuck := self._apply_all()).get(change.owner) or stuck.get(None):
                raise StoreError(reason)
            self._changes.put(key, change)
            try:
                self._apply(change)
            except StoreError:
                self._changes.delete(key)
                raise
            self._changes.delete(key)

    def flush(self) -> None:
        """Apply the changes in order. One that fails holds back its own record alone."""
        if not self._changes.items():
            self._stuck = {}
            return
        try:
            with locked(self._lock_file):
                self._stuck = self._apply_all()
        except (StoreError, OSError) as error:
            self._stuck = {None: str(error)}

    def check(self, ref: Ref) -> None:
        """Raise Behind if this record has changes that could not be written yet."""
        if reason := self._stuck.get(ref) or self._stuck.get(None):
            raise Behind(ref, reason)

    def _apply_all(self) -> dict[Ref | None, str]:
        stuck: dict[Ref | None, str] = {}
        for key, change in self._changes.items():
            owner = None if isinstance(change, Move) else change.owner
            if owner in stuck or None in stuck:
                continue
            try:
                self._apply(change)
            except NoRecord:
                pass  # it was reset meanwhile
            except StoreError as error:
                stuck[owner] = str(error)
                continue
            self._changes.delete(key)
        return stuck

    def _apply(self, change: Change) -> None:
        if isinstance(change, SetStatus) and change.status == "closed":
            self._withdraw_paused(change)
        if isinstance(change, SetStatus) and change.status == "active" and change.commanded:
            self._inbox.resumes.put(change.owner.key, clock.now())
        if stopped := apply(self._store, change):
            self._withdraw_and_interrupt(stopped)
        self.applied += 1

    def _withdraw_paused(self, close: SetStatus) -> None:
        """Withdraw what a pause holds back, which the close would otherwise release."""
        if (session := self._store.require(close.owner).session(close.ref)) and session.status == "paused":
            reason = f"{close.ref} was closed while it was paused"
            self._inbox.deliveries.withdraw_waiting(close.owner, close.ref, reason, in_flight=True)

    def _withdraw_and_interrupt(self, record: Record) -> None:
        """Withdraw a stopped record's deliveries, and store an interrupt for each of its agents.

        A prompt in flight is left to the interrupt, which can see whether the agent has taken it.
        """
        reason = stop_reason(record)
        with self._inbox.db.transaction():
            self._inbox.deliveries.withdraw_waiting(record.ref, record.ref, reason, in_flight=False)
            for session in (record, *record.endpoints):
                if session.target:
                    self._inbox.interrupts.put(session.ref.key, Interrupt(record.ref, session.ref, reason, clock.now()))


def stop_reason(record: Record) -> str:
    """Return why nothing is delivered to a record that a person has stopped. Empty for any other record."""
    return f"{record.ref} is closed ({record.text('closedReason')})" if record.stopped_by_person else ""


def apply(store: Store, change: Change) -> Record | None:
    """Write a change to its record, which is safe to repeat. Return the record if the change is a Stop."""
    match change:
        case Link():
            _link(store, change)
        case SetStatus():
            with store.edit(change.owner) as record:
                if session := record.session(change.ref):
                    session.set_status(change.status, change.reason)
        case Stop():
            with store.edit(change.owner) as record:
                record.set_status("closed", change.reason)
                record.put("closedByPerson", True)
            return record
        case OpenRecord():
            _start(store, change)
        case Move():
            store.follow_move(change.old, change.new)
    return None


def _link(store: Store, link: Link) -> None:
    with store.edit(link.owner) as record:
        if not record.endpoint(link.pull):
            record.link(link.pull, link.url).set_status("closed" if link.ended else "active")


def _start(store: Store, start: OpenRecord) -> None:
    new = Record.new(start.owner, harness=start.harness, cwd=start.cwd, url=start.url)
    with store.edit(start.owner, create=new) as record:
        record.data.update(harness=record.harness or start.harness, cwd=start.cwd)
        if not record.live:
            record.set_status("active")
