"""The forge's time. Ours may be wrong, so it only ever measures how long ago something was."""

import time
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self

_AGREEMENT = 1.0  # a `Date` is in whole seconds, and some servers make a new one only once a second


def http_date(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp()
    except ValueError:
        return None


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(seconds, 0)))


class ForgeClock(NamedTuple):
    now: float  # when it was read
    lead: float  # how far our clock is ahead of it, at most

    @classmethod
    def read(cls, date: str, asked: float, answered: float) -> Self:
        """From the `Date` of a reply, and our own times before and after the request."""
        now = http_date(date) or int(asked)
        agrees = asked - 1 - _AGREEMENT <= now <= answered
        return cls(now, 0 if agrees else answered - now)

    def translate(self, ours: float) -> int:
        """The forge's second at a time of ours; an earlier one if in doubt."""
        return int(min(ours - self.lead, self.now))
