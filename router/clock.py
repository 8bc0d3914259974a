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


def ticks(interval: float, timeout: float = math.inf) -> Iterator[None]:
    """Yield at once, and again after each pause of `interval` seconds, until `timeout` seconds have passed."""
    deadline = monotonic() + timeout
    yield
    while monotonic() < deadline:
        sleep(interval)
        yield
