"""Rate limits, kept on disk so that they bind the next run too."""

import time

import httpx
from msgspec import Struct

from router.inbox.shelf import Shelf
from router.polling.clock import http_date, stamp
from router.polling.errors import LIMITED, ForgeError

_FIRST_WAIT = 60  # when the forge names no time; it doubles with each refusal in a row
_LONGEST_WAIT = 24 * 3600


class Pause(Struct, frozen=True):
    start: float
    seconds: float


class Limits:
    def __init__(self, pauses: Shelf[Pause] | None) -> None:
        """With no shelf, a refusal is still told from a fault, but is not remembered."""
        self._pauses = pauses

    def check(self, budget: str) -> None:
        pause = self._pauses and self._pauses.get(budget)
        if pause and abs(time.time() - pause.start) < pause.seconds:  # a clock that is set back does not prolong it
            raise _limited(pause)

    def note(self, budget: str, reply: httpx.Response, complaint: str) -> None:
        """Take up what a reply says of the limit, and raise if it is a refusal for that cause."""
        wait = _named_wait(reply.headers)
        refused = reply.status_code == 429 or (
            reply.status_code in (403, 503) and (wait is not None or "rate limit" in complaint.lower())
        )
        if refused or (wait is not None and remaining(reply.headers) == 0):
            pause = Pause(time.time(), min(self._unnamed_wait(budget) if wait is None else wait, _LONGEST_WAIT))
            if self._pauses:
                self._pauses.put(budget, pause)
            if refused:
                raise _limited(pause)

    def _unnamed_wait(self, budget: str) -> float:
        last = self._pauses and self._pauses.get(budget)
        again = last and time.time() < last.start + last.seconds + 10 * _FIRST_WAIT
        return min(max(2 * last.seconds, _FIRST_WAIT), 3600) if last and again else _FIRST_WAIT


def remaining(headers: httpx.Headers) -> int | None:
    return _number(headers.get("x-ratelimit-remaining") or headers.get("ratelimit-remaining"))


def _named_wait(headers: httpx.Headers) -> float | None:
    now = http_date(headers.get("date", "")) or time.time()
    retry = headers.get("retry-after", "")
    if (seconds := _number(retry)) is not None:
        return seconds
    reset = _number(headers.get("x-ratelimit-reset") or headers.get("ratelimit-reset"))
    until = http_date(retry) or (reset if remaining(headers) == 0 else None)
    return None if until is None else max(until - now, 1)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 15 else None


def _limited(pause: Pause) -> ForgeError:
    return ForgeError(f"rate limit reached; nothing is asked until {stamp(pause.start + pause.seconds)}", LIMITED)
