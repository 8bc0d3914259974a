"""Stores each conversation's last message and usage in the inbox, where they outlive its agents."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from registry import Record, Ref, Session, Store
from router.agents.runs import Runs
from router.harnesses import Usage, usage
from router.harnesses.activity import Activity
from router.storage import Database, KVTable


class Result(Struct, frozen=True, omit_defaults=True):
    last_message: str = ""  # of the latest turn that had one; not cleaned
    last_message_at: float = 0
    usage: Usage | None = None  # of all its agents
    reported: Usage | None = None  # the total in the activity file when we last read it, to see if there is more


class Results:
    def __init__(self, db: Database, runs: Runs) -> None:
        self._db, self._runs = db, runs
        self._results = KVTable(db, "results", Result)  # by conversation
        self._figures = KVTable(db, "usage figures", dict[str, Usage])  # by conversation, then by the figure's id
        self._conversations = KVTable(db, "result keys", str)  # by stamp, so that a key survives a renamed repo

    def of(self, session: Session) -> Result:
        """Return a conversation's result, with all that its agent has reported so far."""
        if session.binding:
            self.collect(session.binding.stamp, self._runs.activity(session.binding.stamp), session)
        return self._results.get(self._key(session)) or Result()

    def total(self, record: Record, records: Iterable[Record]) -> Usage | None:
        """Return the usage of a work item, its pull requests, and its descendants among `records`."""
        children: dict[Ref | None, list[Record]] = {}
        for other in records:
            children.setdefault(other.parent, []).append(other)
        family = [record]
        for member in family:
            for session in (member, *member.endpoints):
                family += children.pop(session.ref, [])
        return self.sum(family)

    def sum(self, records: Iterable[Record]) -> Usage | None:
        """Return the usage of these records and their pull requests, counting each conversation once."""
        sessions = {self._key(session): session for record in records for session in (record, *record.endpoints)}
        return usage.total(self.of(session).usage for session in sessions.values())

    def collect(self, stamp: str, activity: Activity, session: Session | None = None) -> None:
        """Store an agent's new last message and usage. `session` may be left out once the agent has been collected."""
        if not (key := self._key(session) if session else self._conversations.get(stamp)):
            return
        known = self._results.get(key) or Result()
        if activity.last_message_at > known.last_message_at or activity.usage not in (None, known.reported):
            with self._db.transaction():
                self._conversations.put(stamp, key)
                self._results.put(key, self._updated(key, stamp, activity))

    def prune(self, before: float, store: Store) -> None:
        """Delete the results whose last message is older than `before`, and whose conversation is in no record."""
        silent = {key for key, result in self._results.items() if result.last_message_at < before}
        if not silent or (listing := store.scan()).faults:
            return
        gone = silent - {self._key(session) for record in listing.records for session in (record, *record.endpoints)}
        with self._db.transaction():
            for stamp, key in self._conversations.items():
                if key in gone:
                    self._results.delete(key)
                    self._figures.delete(key)
                    self._conversations.delete(stamp)

    def _updated(self, key: str, stamp: str, activity: Activity) -> Result:
        """Return the stored result with the agent's news added.

        Usage figures are merged by id, since an agent that resumes the conversation reads the same transcript again.
        """
        result = self._results.get(key) or Result()
        if activity.last_message_at > result.last_message_at:
            result = replace(result, last_message=activity.last_message, last_message_at=activity.last_message_at)
        if activity.usage not in (None, result.reported):
            figures = (self._figures.get(key) or {}) | usage.figures(self._runs.activity_file(stamp))
            self._figures.put(key, figures)
            result = replace(result, usage=usage.total(figures.values()), reported=activity.usage)
        return result

    def _key(self, session: Session) -> str:
        """Return the key of a conversation's result. It holds the creation time, so that a reset starts anew."""
        known = session.binding and self._conversations.get(session.binding.stamp)
        return known or f"{session.ref.key} {session.created_at}"


def usage_json(used: Usage | None) -> dict[str, Any]:
    used = used or Usage()
    tokens = {"inputTokens": used.input_tokens, "outputTokens": used.output_tokens, "cachedTokens": used.cached_tokens}
    return tokens | {"usd": used.usd and round(used.usd, 6)}
