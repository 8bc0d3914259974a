"""Drops the second copy of a review that came both from the API and as a webhook with no id. Their keys differ."""

import time
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from router.events import Event, text_digest
from router.storage import Database, KVTable

SLACK = 10  # seconds by which a review's own time may lie before its webhook's
_KEPT = 20


class _Entry(Struct, frozen=True):
    key: str
    hint: bool
    earliest: float
    latest: float
    twin: str = ""

    @classmethod
    def of(cls, review: Event) -> Self:
        """Note when a review can have been given. A hint has only its item's time, which may be out of date."""
        if review.hint:
            return cls(review.key, True, review.at - SLACK, max(review.at, time.time()) + SLACK)
        return cls(review.key, False, review.at, review.at)

    def is_twin(self, other: Self) -> bool:
        together = self.earliest <= other.latest and other.earliest <= self.latest
        return together and self.hint != other.hint and self.twin in ("", other.key)


def review_digest(review: Event) -> str:
    return text_digest(review.actor.lower(), review.verdict or "", review.text)


class ReviewDeduplicator:
    def __init__(self, db: Database) -> None:
        self._told = KVTable(db, "reviews told", tuple[_Entry, ...])

    def deduplicate(self, review: Event) -> Event:
        """Return the review, or an `ignored` event if its other copy came first. A repeat gives the same answer."""
        assert review.ref
        name = f"{review.ref.key} {review_digest(review)}"
        this, told = _Entry.of(review), list(self._told.get(name) or ())
        if any(one.key == review.key for one in told):
            return review
        for place, one in enumerate(told):
            if one.is_twin(this):
                told[place] = replace(one, twin=review.key)
                self._told.put(name, tuple(told))
                return replace(review, kind="ignored", reason=f"this review came before, as {one.key}")
        self._told.put(name, (*told[-_KEPT:], this))
        return review
