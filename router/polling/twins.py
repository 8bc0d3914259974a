"""Pairs a review with the webhook that stood in for it. They share no key, and only the first is to be told."""

from msgspec import Struct
from msgspec.structs import replace

from router.events import Event, text_digest
from router.inbox import Database, Shelf

SLACK = 10  # seconds between a review's own time and its webhook's
_KEPT = 20


class _Told(Struct, frozen=True):
    key: str
    at: float
    hint: bool
    twin: str = ""


def likeness(review: Event) -> str:
    return text_digest(review.actor.lower(), review.verdict or "", review.text)


class Twins:
    def __init__(self, db: Database) -> None:
        self._told = Shelf(db, "reviews told", tuple[_Told, ...])

    def settle(self, review: Event) -> Event:
        """The review, or else an `ignored` event if its twin came first. Asking again gives the same answer."""
        assert review.ref
        name = f"{review.ref.key} {likeness(review)}"
        told = list(self._told.get(name) or ())
        if any(one.key == review.key for one in told):
            return review
        for place, one in enumerate(told):
            if one.hint != review.hint and abs(one.at - review.at) <= SLACK and one.twin in ("", review.key):
                told[place] = replace(one, twin=review.key)
                self._told.put(name, tuple(told))
                return replace(review, kind="ignored", reason=f"this review came before, as {one.key}")
        self._told.put(name, (*told[-_KEPT:], _Told(review.key, review.at, review.hint)))
        return review
