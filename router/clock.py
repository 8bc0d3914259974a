"""The time, and waiting. Call these as `clock.now()`, so that a test can move the clock instead of waiting."""

import math
import time
from collections.abc import Iterator


def now() -> float:
    """Return the time of day, in seconds since 1970. It may jump, so use it only for what is stored or shown."""
    return time.time()


def monotonic() -> float:
    return time.monotonic()


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def ticks(interval: float, timeout: float = math.inf, backoff: float = 0) -> Iterator[float]:
    """Yield the seconds waited so far: at once, and again after each pause, until `timeout` seconds have passed.

    A pause lasts `interval` seconds, or the share `backoff` of the time waited if that is longer.
    """
    began = monotonic()
    yield 0.0
    while (waited := monotonic() - began) < timeout:
        sleep(max(interval, waited * backoff))
        yield monotonic() - began
