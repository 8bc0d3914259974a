"""The router's clock, for tests within one process: it stands still until a test moves it, or the router sleeps."""

import itertools
import time

from router import clock


class Clock:
    def __init__(self, monkeypatch):
        self.passed = 0.0
        now, monotonic = itertools.count(time.time(), 1e-5), time.monotonic()  # no two readings of `now` tie
        monkeypatch.setattr(clock, "now", lambda: next(now) + self.passed)
        monkeypatch.setattr(clock, "monotonic", lambda: monotonic + self.passed)
        monkeypatch.setattr(clock, "sleep", self.advance)

    def advance(self, seconds):
        self.passed += seconds
