import sys

import pytest


@pytest.fixture
def without(tmp_path):
    """The variables under which a package cannot be imported."""

    def hide(package):
        (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{package!r}] = None")
        return {"PYTHONPATH": str(tmp_path)}

    return hide


def test_the_advice_for_the_mcp_extra_reaches_pipx_and_pip(seat, without):
    said = seat.run("mcp", status=2, env=without("mcp")).stderr
    assert "`pipx inject forge-router mcp`" in said
    assert f"`{sys.executable} -m pip install mcp`" in said


def test_so_does_that_for_the_cluster_extra(seat, without):
    seat.configure(cluster={"url": f"nats://127.0.0.1:{seat.port}", "seat": "ada"})
    assert "`pipx inject forge-router 'nats-py[nkeys]'`" in seat.run("serve", status=2, env=without("nats")).stderr


def test_the_doctor_says_that_agents_would_have_no_tools(seat, without):
    assert "mcp extra" not in seat.run("doctor", status=None).stdout
    assert "pipx inject forge-router mcp" in seat.run("doctor", status=None, env=without("mcp")).stdout


@pytest.mark.parametrize("command", ["poll", "serve"])
def test_an_unattended_command_does_not_run_without_a_config(seat, command):
    (seat.home / "config.toml").unlink()
    assert f"no {seat.home}/config.toml; run `router init`" in seat.run(command, status=2).stderr
