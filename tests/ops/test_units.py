import configparser
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.seat import ROUTER

OPS = Path(__file__).parents[2] / "ops"


def service(name):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(OPS / "systemd" / name)
    return unit["Service"]


@pytest.mark.parametrize("name", ["router.service", "router-poll.service"])
def test_stopping_a_unit_spares_a_tmux_server_that_it_started(name):
    assert service(name)["KillMode"] == "process"


def test_the_tmux_unit_starts_a_server_only_if_none_runs(tmux, tmp_path):
    unit = service("router-tmux.service")
    tmux.kill()

    def argv(key):
        return shlex.split(unit[key].replace("tmux", f"tmux -S {tmux.socket}"))

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    assert subprocess.run(argv("ExecCondition"), env=env).returncode == 0
    with subprocess.Popen(argv("ExecStart"), env=env, stdin=subprocess.DEVNULL) as server:
        try:
            subprocess.run(argv("ExecStartPost"), env=env, check=True, timeout=30)
            assert tmux.pid == server.pid
            assert subprocess.run(argv("ExecCondition"), env=env).returncode == 1
        finally:
            server.terminate()


def test_the_crontab_line_finds_the_router_in_a_bare_environment(tmp_path):
    [line] = [line for line in (OPS / "crontab").read_text().splitlines() if not line.startswith("#")]
    installed = tmp_path / ".local/bin/router"
    installed.parent.mkdir(parents=True)
    installed.write_text(f'#!/bin/sh\nexec {shlex.join(ROUTER)} "$@" --help\n')
    installed.chmod(0o700)
    command = line.split(maxsplit=5)[5]
    ran = subprocess.run(["/bin/sh", "-c", command], env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert ran.stdout.startswith("Usage: router poll"), ran.stderr
