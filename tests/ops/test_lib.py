import os
import subprocess
from pathlib import Path

import pytest

from tests.support import tools

LIB = Path(__file__).parents[2] / "ops/lib.sh"


def bash(script, folder):
    env = {"PATH": os.environ["PATH"], "ROUTER_TOOLS": str(folder)}
    argv = ["bash", "-c", f'source "$0"; {script}', LIB]
    return subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True, timeout=60)


def test_a_step_runs_again_only_after_a_change_or_a_failure(tmp_path):
    assert bash(
        "once stamp v1 echo one; once stamp v1 echo two; once stamp v2 echo three", tmp_path
    ).stderr.split() == [
        "one",
        "three",
    ]
    assert bash("once stamp v3 false", tmp_path).returncode == 1
    assert bash("once stamp v3 echo again", tmp_path).stderr == "again\n"


@pytest.mark.parametrize(("manager", "hint"), [("apt-get", "apt-get install tmux"), ("brew", "brew install tmux")])
def test_a_package_that_may_not_be_installed_is_named_with_its_command(tmp_path, manager, hint):
    done = bash(f"have() {{ [[ $1 == {manager} ]]; }}; as_root() {{ false; }}; need tmux; echo went on", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert hint in done.stderr


def test_a_failed_download_stops_the_set_up_and_names_the_quick_tests(tmp_path):
    done = bash("VENV=$PWD; need_quick_tools() { :; }; need_test_tools; echo went on", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "could not be installed from conda-forge; ops/test --quick" in done.stderr
    assert not (tmp_path / ".conda").exists()


def test_the_quick_tests_install_only_python_packages_git_and_tmux(tmp_path):
    done = bash('need_venv() { echo venv; }; need() { echo "$@"; }; once() { echo "$@"; }; need_quick_tools', tmp_path)
    assert done.stdout.split() == ["venv", "git", "tmux"]


@pytest.mark.parametrize(("installed", "output"), [("9.9", "tmux 9.9\n"), ("1.0", "")])
def test_a_step_on_the_newest_tmux_runs_on_no_other(tmp_path, installed, output):
    (tmp_path / "fake").write_text(f"#!/bin/sh\necho tmux {installed}\n")
    install = 'conda_install() { mkdir -p "$1/bin"; install fake "$1/bin/tmux"; }'
    done = bash(f"NEWEST_TMUX=tmux=9.9; {install}; on_newest_tmux sh -c 'tmux -V'", tmp_path)
    assert (done.stdout, done.returncode) == (output, 0 if output else 1)


@pytest.mark.parametrize(("program", "mark"), [("gitea", "gitea"), ("codex", "agents"), ("nats-server", "nats")])
def test_an_unmarked_test_is_refused_a_heavy_program(program, mark):
    with pytest.raises(pytest.fail.Exception, match=f"needs @pytest.mark.{mark}"):
        tools.tool(program)


def test_a_missing_program_fails_a_test_unless_the_run_is_quick():
    with tools.limited_to(set()), pytest.raises(pytest.fail.Exception, match="not installed"):
        tools.tool("no-such-shell")
    with tools.limited_to(set(), quick=True), pytest.raises(pytest.skip.Exception):
        tools.tool("no-such-shell")


def test_an_agent_on_the_path_never_stands_in_for_the_pinned_one(tmp_path, monkeypatch):
    (tmp_path / "claude").touch(mode=0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(tools, "TOOLS_BIN", tmp_path / "empty")
    for find in (lambda: tools.tool("claude"), tools.tool_path):
        with tools.limited_to({"agents"}), pytest.raises(pytest.fail.Exception, match="ops/test"):
            find()
