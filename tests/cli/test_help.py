import shlex
import subprocess

import click
import pytest
from click.testing import CliRunner

from router.cli.main import cli
from tests.support.payloads import ref
from tests.support.seat import ROUTER


def commands(command=cli, path=()):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


VISIBLE = [path for path, command in commands() if not command.hidden]


@pytest.mark.parametrize("path", VISIBLE, ids=" ".join)
def test_every_command_shows_an_example_of_itself(path):
    shown = CliRunner().invoke(cli, [*path, "--help"])
    assert shown.exit_code == 0
    assert " ".join(["router", *path]) in shown.output.partition("Example:")[2]


@pytest.mark.parametrize(("alias", "name"), [("delete", "sessions reset"), ("list-seats", "seats list")])
def test_a_second_name_says_whose_it_is(alias, name):
    everything = dict(commands())
    assert everything["sessions", alias].callback is everything[tuple(name.split())].callback
    listed = CliRunner().invoke(cli, ["sessions", "--help"]).output
    assert f"{alias} The same as `router {name}`." in " ".join(listed.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("router d", {"demo", "doctor"}),
        ("router sessions reg", {"register"}),
        ("router sessions list --format j", {"json"}),
        ("router sessions pause git", {ref(15)}),
    ],
)
def test_bash_completes(seat, typed, offered):
    seat.adopt(ref(15))
    (seat.work / "router").write_text(f'#!/bin/sh\nexec {shlex.join(ROUTER)} "$@"\n')
    (seat.work / "router").chmod(0o700)
    script = f"""
        PATH={shlex.quote(str(seat.work))}:$PATH
        eval "$(_ROUTER_COMPLETE=bash_source router)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _router_completion router
        echo "${{COMPREPLY[@]}}"
    """
    answer = subprocess.run(["bash", "-c", script], env=seat.env, capture_output=True, text=True, timeout=60)
    assert set(answer.stdout.split()) == offered, answer.stderr


@pytest.mark.parametrize(("shell", "start"), [("zsh", "#compdef router"), ("fish", "function _router_completion")])
def test_other_shells_get_their_script(seat, shell, start):
    assert seat.run(env={"_ROUTER_COMPLETE": f"{shell}_source"}).stdout.startswith(start)
