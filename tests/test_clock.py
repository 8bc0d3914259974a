import pytest

from router.clock import ticks


def test_ticks_come_at_once_and_then_ever_slower_until_the_timeout(clock):
    assert list(ticks(1, timeout=0)) == [0]
    assert list(ticks(1, timeout=6, backoff=0.5)) == pytest.approx([0, 1, 2, 3, 4.5, 6.75])
