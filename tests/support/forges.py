"""Fixtures for the three forges: a real Gitea, and stand-ins for the others."""

import pytest

from tests.support.gitea import running_gitea
from tests.support.github import GitHub
from tests.support.gitlab import GitLab


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with running_gitea(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


@pytest.fixture
def gitlab():
    with GitLab() as server:
        yield server


@pytest.fixture(params=["gitea", "github", "gitlab"])
def forge(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["github", "gitlab"])
def stand_in(request):
    """For what needs a forge's clock moved, or a fault of the forge."""
    return request.getfixturevalue(request.param)


def connect(seat, *repos, **tables):
    """Configure the seat for these repositories of one forge, under the name of its kind."""
    server = repos[0].server
    (seat.home / "token").write_text(f"{server.token}\n")
    entry = {"kind": server.kind, "url": server.url, "secret_file": "secret", "token_file": "token"}
    seat.config["forges"] = {server.kind: entry}
    listed = [{"forge": server.kind, "name": repo.name, "checkout": str(seat.work)} for repo in repos]
    seat.configure(repos=listed, **tables)
