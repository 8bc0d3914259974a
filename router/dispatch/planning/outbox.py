"""Changes to records. Each is committed with its plan and applied afterwards, so a crash in between loses nothing."""

from collections.abc import Iterable

from registry import NoRecord, Record, Ref, Store, StoreError
from router.errors import Wait
from router.inbox import Inbox, Shelf
from router.routing.plans import Change, Link, Move, SetStatus, Start


class Behind(Wait):
    """A record has changes that could not be written yet."""

    def __init__(self, ref: Ref, reason: str) -> None:
        super().__init__(reason)
        self.ref = ref


class Outbox:
    def __init__(self, inbox: Inbox, store: Store) -> None:
        self._store = store
        self._changes = Shelf[Change](inbox.db, "changes", Change)
        self._stuck: dict[Ref | None, str] = {}  # None stands for every record

    def add(self, seq: int, changes: Iterable[Change]) -> None:
        for number, change in enumerate(changes):
            self._changes.put(f"{seq:020}.{number:05}", change)

    def flush(self) -> None:
        """Apply the changes in order. One that fails holds back its own record alone."""
        stuck: dict[Ref | None, str] = {}
        for key, change in self._changes.items():
            owner = None if isinstance(change, Move) else change.owner
            if owner in stuck or None in stuck:
                continue
            try:
                apply(self._store, change)
            except NoRecord:
                pass  # it was reset meanwhile
            except StoreError as error:
                stuck[owner] = str(error)
                continue
            self._changes.delete(key)
        self._stuck = stuck

    def check(self, ref: Ref) -> None:
        """Wait while this record is behind on its changes."""
        if reason := self._stuck.get(ref) or self._stuck.get(None):
            raise Behind(ref, reason)


def apply(store: Store, change: Change) -> None:
    """Applying a change twice gives the same result."""
    match change:
        case Link():
            _link(store, change)
        case SetStatus():
            with store.edit(change.owner) as record:
                if session := record.session(change.ref):
                    session.set_status(change.status, change.reason)
        case Start():
            _start(store, change)
        case Move():
            store.follow_move(change.old, change.new)


def _link(store: Store, link: Link) -> None:
    with store.edit(link.owner) as record:
        if not record.endpoint(link.pull):
            record.link(link.pull, link.url).set_status("closed" if link.ended else "active")


def _start(store: Store, start: Start) -> None:
    new = Record.new(start.owner, harness=start.harness, cwd=start.cwd, url=start.url)
    with store.edit(start.owner, create=new) as record:
        record.data.update(harness=record.harness or start.harness, cwd=start.cwd)
        if not record.live:
            record.set_status("active")
