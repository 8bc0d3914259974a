from contextlib import closing

import pytest

from tests.support.coordinator import Calls


@pytest.fixture
def calls(seat):
    with closing(Calls(seat)) as calls:
        yield calls


@pytest.fixture
def asking(seat):
    with closing(Calls(seat, approve="ask")) as calls:
        calls.record("local:a", parent="github:octo/repo#15")
        yield calls
