"""Noting on a record which pane a conversation has."""

from collections.abc import Iterator

from registry import Record, Session, Store
from registry.records import Binding
from router.errors import Wait


def bind(store: Store, record: Record, session: Session, target: str, binding: Binding | None, **fields: str) -> None:
    """Unless someone has given it another pane since `session` was read."""
    with store.edit(record.ref) as current:
        stored = current.session(session.ref)
        if not stored or (stored.target, stored.binding) != (session.target, session.binding):
            raise Wait("its record has just changed", soon=True)
        for each in (stored, session):
            each.bind(target, binding)
            for key, value in fields.items():
                each.put(key, value)


def holders(store: Store, stamp: str) -> Iterator[tuple[Record, Session]]:
    """The conversations whose pane has this stamp. It reads every record."""
    for record in store.scan().records:
        for session in (record, *record.endpoints):
            if session.binding and session.binding.stamp == stamp:
                yield record, session
