"""Who descends from whom, and on which seat each child lives."""

from functools import cached_property

from msgspec import Struct

from registry import Ref, Unreadable
from router.app import App
from router.errors import RouterError, UsageError
from router.operations import callers
from router.operations.callers import Caller
from router.operations.naming import ref_of
from router.storage import KVTable


class RemoteChild(Struct, frozen=True):
    """A child whose record is on another seat."""

    ref: Ref
    seat: str
    parent: Ref | None


class SessionTree:
    """Made for one call: it reads the records at most once."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.away = KVTable(app.inbox.db, "children away", RemoteChild)

    def seat_of(self, ref: Ref) -> str:
        """Empty for this seat."""
        away = self.away.get(ref.key)
        return away.seat if away and not self._app.store.get(ref) else ""

    def ancestors(self, ref: Ref) -> list[Ref]:
        """Nearest first. A pull request's conversation counts as part of its work item."""
        line = [ref]
        while (parent := self._parent(line[-1])) and parent not in line:
            line.append(parent)
        return line[1:]

    def children(self, ref: Ref | None) -> list[Ref]:
        """Sorted. With None: every record that has a parent, and all that were placed on other seats."""
        return [child for child, parent in self._children if ref in (None, parent)]

    def descendants(self, ref: Ref) -> list[Ref]:
        parents = {parent for _, parent in self._children if parent}
        within = {parent for parent in parents if parent == ref or ref in self._readable_ancestors(parent)}
        return [child for child, parent in self._children if parent in within]

    def require_descendant(self, caller: Caller | None, ref: Ref) -> None:
        if caller and caller.ref not in self.ancestors(ref):
            raise RouterError(f"{ref} is not a descendant of {caller.ref}, and an agent may act only on those")

    def subject(self, caller: Caller | None, named: str, argument: str) -> Ref:
        """Whom a call is about: the caller, unless it names a descendant. A person has to name someone."""
        if not named:
            if not caller:
                raise UsageError(f"name the {argument}: only an agent has a record of its own")
            return caller.ref
        ref = ref_of(self._app, named)
        if not caller or ref != caller.ref:
            self.require_descendant(caller, ref)
        return ref

    def _readable_ancestors(self, ref: Ref) -> list[Ref]:
        """A broken record in another family must not stop this one."""
        try:
            return self.ancestors(ref)
        except Unreadable:
            return []

    def _parent(self, ref: Ref) -> Ref | None:
        if record := self._app.store.get(ref):
            return record.parent
        if away := self.away.get(ref.key):
            return away.parent
        holder = callers.holder_of(self._app, ref)
        return holder.ref if holder else None

    @cached_property
    def _children(self) -> list[tuple[Ref, Ref | None]]:
        parents = {away.ref: away.parent for away in self.away.values()}
        parents |= {record.ref: record.parent for record in self._app.store.scan().records if record.parent}
        return sorted(parents.items(), key=lambda pair: pair[0].key)


def within_reach(app: App, named: str) -> Ref:
    """A person may change any record; an agent its own, and its descendants'."""
    ref, caller = ref_of(app, named), callers.who(app)
    if caller and ref not in caller.records:
        callers.refuse_tester(caller)
        SessionTree(app).require_descendant(caller, ref)
    return ref
