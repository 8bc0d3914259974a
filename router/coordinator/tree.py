"""Who descends from whom, and on which seat each child lives."""

from functools import cached_property

from msgspec import Struct

from registry import Ref, Store, Unreadable
from router.errors import RouterError
from router.operations import callers
from router.operations.callers import Caller
from router.storage import Inbox, KVTable


class RemoteChild(Struct, frozen=True):
    """A child whose record is on another seat."""

    ref: Ref
    seat: str
    parent: Ref | None


class SessionTree:
    """The parents and children among the records. Make one for each call: it scans the records at most once."""

    def __init__(self, store: Store, inbox: Inbox) -> None:
        self._store = store
        self.remote_children = KVTable(inbox.db, "children away", RemoteChild)

    def seat_of(self, ref: Ref) -> str:
        """Return the name of the seat on which a child lives, or "" for this seat."""
        remote = self.remote_children.get(ref.key)
        return remote.seat if remote and not self._store.get(ref) else ""

    def ancestors(self, ref: Ref) -> list[Ref]:
        """Return the ancestors, nearest first. A pull request's conversation counts as part of its work item."""
        lineage = [ref]
        while (parent := self._parent(lineage[-1])) and parent not in lineage:
            lineage.append(parent)
        return lineage[1:]

    def children(self, ref: Ref | None) -> list[Ref]:
        """Return the children, sorted. With None, return every record that has a parent or lives on another seat."""
        return [child for child, parent in self._children if ref in (None, parent)]

    def descendants(self, ref: Ref) -> list[Ref]:
        parents = {parent for _, parent in self._children if parent}
        within = {parent for parent in parents if parent == ref or ref in self._readable_ancestors(parent)}
        return [child for child, parent in self._children if parent in within]

    def require_descendant(self, caller: Caller | None, ref: Ref) -> None:
        if caller and caller.ref not in self.ancestors(ref):
            raise RouterError(f"{ref} is not a descendant of {caller.ref}, and an agent may act only on those")

    def _readable_ancestors(self, ref: Ref) -> list[Ref]:
        """Return the ancestors, or none if a record is unreadable.

        A broken record in another tree must not stop a call about this one.
        """
        try:
            return self.ancestors(ref)
        except Unreadable:
            return []

    def _parent(self, ref: Ref) -> Ref | None:
        if record := self._store.get(ref):
            return record.parent
        if remote := self.remote_children.get(ref.key):
            return remote.parent
        holder = callers.holder_of(self._store, ref)
        return holder.ref if holder else None

    @cached_property
    def _children(self) -> list[tuple[Ref, Ref | None]]:
        parents = {remote.ref: remote.parent for remote in self.remote_children.values()}
        parents |= {record.ref: record.parent for record in self._store.scan().records if record.parent}
        return sorted(parents.items(), key=lambda pair: pair[0].key)
