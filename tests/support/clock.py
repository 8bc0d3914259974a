"""The router's clock, for tests within one process: it stands still until a test moves it, or the router sleeps."""

import time

from router import clock


class Clock:
    def __init__(self, monkeypatch):
        self.passed = 0.0
        now, monotonic = time.time(), time.monotonic()
        monkeypatch.setattr(clock, "now", lambda: now + self.passed)
        monkeypatch.setattr(clock, "monotonic", lambda: monotonic + self.passed)
        monkeypatch.setattr(clock, "sleep", self.advance)

    def advance(self, seconds):
        self.passed += seconds
