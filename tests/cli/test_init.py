import os
import re
import stat
import subprocess

import pytest

from router.config import load
from router.config.settings import Routing
from tests.support.seat import ROUTER


@pytest.fixture
def fresh(seat):
    """A seat whose home does not exist yet."""
    seat.home = seat.folder / "new"
    seat.env["ROUTER_HOME"] = str(seat.home)
    return seat


def clone_of(seat, address):
    subprocess.run(["git", "init", "-q"], cwd=seat.work, check=True)
    subprocess.run(["git", "remote", "add", "origin", address], cwd=seat.work, check=True)


def config_of(seat):
    return load(seat.home / "config.toml")


def init_at_a_terminal(seat, typed):
    ours, theirs = os.openpty()
    try:
        os.write(ours, typed.encode())
        subprocess.run([*ROUTER, "init"], env=seat.env, cwd=seat.work, stdin=theirs, stdout=theirs, timeout=60)
        return os.read(ours, 65536).decode()
    finally:
        os.close(ours)
        os.close(theirs)


def test_it_writes_a_private_config_and_a_secret_that_it_does_not_show(fresh):
    printed = fresh.run("init").stdout
    [secret] = config_of(fresh).forges["github"].secrets()
    assert len(secret) == 64
    assert secret not in printed + (fresh.home / "config.toml").read_text()
    assert "`allow`" in printed
    assert stat.S_IMODE(fresh.home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in fresh.home.iterdir()} == {0o600}

    fresh.run("init", "--home", fresh.folder / "other")
    assert secret not in (fresh.folder / "other/github.secret").read_text()


def test_it_trusts_our_own_tools_which_an_older_config_does_not(fresh):
    fresh.run("init")
    assert config_of(fresh).routing.trust_router_tools and not Routing().trust_router_tools


def test_it_never_overwrites(seat):
    before = {path: path.read_bytes() for path in seat.home.iterdir()}
    assert "exists already" in seat.run("init", status=1).stderr
    assert {path: path.read_bytes() for path in seat.home.iterdir()} == before


def test_it_keeps_a_secret_that_a_forge_may_know(fresh):
    fresh.home.mkdir()
    (fresh.home / "github.secret").write_text("old\n")
    fresh.run("init")
    assert config_of(fresh).forges["github"].secrets() == ["old"]


def test_a_home_that_cannot_be_made_is_one_clear_line(fresh):
    (fresh.folder / "file").touch()
    assert "cannot write" in fresh.run("init", "--home", fresh.folder / "file/home", status=1).stderr


def test_with_no_terminal_it_takes_the_remote_without_its_credentials(fresh):
    clone_of(fresh, "http://al:hunter2@127.0.0.1:3000/al/r.git")
    printed = fresh.run("init", "--allow", "al", "--allow", 'odd"name').stdout
    config = config_of(fresh)
    assert str(config.repo_of(config.repos[0])) == "gitea:127.0.0.1:3000/al/r"
    assert config.repos[0].checkout == fresh.work.resolve()
    assert config.routing.allow == ("al", 'odd"name')
    assert "hunter2" not in printed + (fresh.home / "config.toml").read_text()
    assert "ALLOWED_HOST_LIST = external,loopback" in printed


def test_at_a_terminal_it_offers_the_remote(fresh):
    clone_of(fresh, "git@code.example.com:group/sub/repo.git")
    assert "repo on https://code.example.com" in init_at_a_terminal(fresh, "y\ngitlab\n@Octo\n")
    config = config_of(fresh)
    assert str(config.repo_of(config.repos[0])) == "gitlab:code.example.com/group/sub/repo"
    assert config.routing.allow == ("octo",)


def test_the_offer_can_be_declined(fresh):
    clone_of(fresh, "git@github.com:octo/repo.git")
    init_at_a_terminal(fresh, "n\n\n")
    assert (config_of(fresh).repos, config_of(fresh).routing.allow) == ((), ())


def test_every_commented_setting_works_once_uncommented(fresh):
    fresh.run("init")
    file = fresh.home / "config.toml"
    file.write_text(re.sub(r"(?m)^# (?=\w+ = |\[)", "", file.read_text()))
    config = config_of(fresh)
    assert (config.routing.spawn, config.polling.every, config.repos[0].name) == ("labeled", 60, "octo/repo")
