import pytest

from tests.support.nats import Team


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path)
    yield team
    team.close()
