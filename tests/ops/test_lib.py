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


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_whichever_conda_client_is_there_installs_the_pinned_programs(tmp_path, client):
    (tmp_path / client).write_text('#!/bin/sh\necho "$0" "$@"\n')
    (tmp_path / client).chmod(0o700)
    done = bash("rm() { :; }; ln() { :; }; PATH=$PWD; install_conda_packages", tmp_path)
    assert done.stdout.startswith(f"{tmp_path / client} create "), done.stderr


def test_without_a_conda_client_the_set_up_stops_at_once_and_says_so(tmp_path):
    done = bash("rm() { :; }; mkdir() { :; }; need_venv() { echo slow; }; PATH=$PWD; need_test_tools", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: micromamba, mamba or conda is needed")


def test_an_agent_on_the_path_never_stands_in_for_the_pinned_one(tmp_path, monkeypatch):
    (tmp_path / "claude").touch(mode=0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(tools, "TOOLS_BIN", tmp_path / "empty")
    for find in (lambda: tools.tool("claude"), tools.tool_path):
        with pytest.raises(pytest.fail.Exception, match="ops/test"):
            find()
