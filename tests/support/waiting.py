"""Waiting on a condition, in place of sleeping."""

import time


def until(condition, what="", timeout=60):
    """Call `condition` until it answers something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
