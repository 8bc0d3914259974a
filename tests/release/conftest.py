import pytest

from tests.release import state


@pytest.fixture(params=state.RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release. record.py says how to add the next."""
    return request.param


@pytest.fixture
def upgraded(seat, github, release):
    """A seat with all that the release had stored when it was killed, a year ago."""
    return state.restore(seat, github, release)
