"""What has passed through the inbox since this process began, for the metrics."""

import threading
from bisect import bisect_left
from collections import Counter

LATENCY_BOUNDS = (0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, float("inf"))


class Tally:
    def __init__(self) -> None:
        self.events = Counter(dict.fromkeys(["accepted", "duplicate", "routed", "ignored", "held", "dead"], 0))
        self.deliveries = Counter(dict.fromkeys(["delivered", "dead"], 0))
        self.latencies = [0] * len(LATENCY_BOUNDS)
        self.latency_sum = 0.0
        self._lock = threading.Lock()

    def event(self, outcome: str, count: int = 1) -> None:
        with self._lock:
            self.events[outcome] += count

    def died(self, count: int = 1) -> None:
        with self._lock:
            self.deliveries["dead"] += count

    def delivered(self, seconds: float) -> None:
        with self._lock:
            self.deliveries["delivered"] += 1
            self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
            self.latency_sum += max(0.0, seconds)
