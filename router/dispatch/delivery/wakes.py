"""Pauses a conversation whose agent keeps waking its CI or a bot, and being woken by them."""

from collections.abc import Sequence

from registry import Record, Session, Store
from router.dispatch.notices import Notices
from router.errors import Wait
from router.inbox import Delivery, Inbox, Shelf

LIMIT = 10  # prompts in a row with no person's word in them


class Wakes:
    def __init__(self, inbox: Inbox, store: Store, notices: Notices) -> None:
        self._counts, self._store, self._notices = Shelf(inbox.db, "wakes", int), store, notices

    def require_under_limit(self, record: Record, session: Session, batch: Sequence[Delivery]) -> None:
        another = session.live and not batch[0].prompt and all(map(_from_machine, batch))
        if not another or (self._counts.get(session.ref.key) or 0) < LIMIT:
            return
        with self._store.edit(record.ref) as current:
            if (stored := current.session(session.ref)) and stored.live:
                stored.set_status("paused")
        self._counts.delete(session.ref.key)
        cause = f"CI or a bot woke its agent {LIMIT} times in a row"
        text = f"{session.ref} is paused: {cause}. `router sessions resume {record.ref}` lets it go on."
        self._notices.tell(f"wakes/{batch[0].id}", session.ref, text)
        raise Wait(f"{session.ref} is paused")

    def count(self, session: Session, batch: Sequence[Delivery]) -> None:
        if all(map(_from_machine, batch)):
            self._counts.put(session.ref.key, (self._counts.get(session.ref.key) or 0) + 1)
        elif any(delivery.event.kind != "message" and not _from_machine(delivery) for delivery in batch):
            self._counts.delete(session.ref.key)


def _from_machine(delivery: Delivery) -> bool:
    event = delivery.event
    return event.kind in ("ci_failed", "conflict") or event.actor.lower().endswith(("[bot]", "-bot", "_bot"))
