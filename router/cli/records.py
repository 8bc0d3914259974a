"""The `sessions` commands that change a record."""

from pathlib import Path

import click

from router.cli.base import command, current_seat, ref_argument
from router.cli.output import say
from router.operations import sessions
from router.operations.coordinating.family import within_reach
from router.operations.coordinating.spawning import room_to_reopen
from router.operations.naming import ref_of


@command(
    "register",
    "router sessions register github:octo/repo#15  # from the agent's own pane",
    "router sessions register https://github.com/octo/repo/issues/15 --target issue-15 --harness codex",
)
@click.argument("ref")
@click.option("--target", help="A tmux session name or pane id. [default: this pane]")
@click.option("--harness", default="", help="What to start for each pull request. Without it, this pane hears them.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The folder to start those in. [default: the pane's]",
)
def register(ref: str, target: str | None, harness: str, cwd: Path | None) -> None:
    """Adopt a running pane as the conversation of a work item."""
    seat = current_seat()
    if (known := seat.store.get(item := ref_of(seat, ref))) and known.live:
        within_reach(seat, ref)
    with room_to_reopen(seat, item):
        record = sessions.register(seat, item, target, harness, cwd)
    program = record.binding and record.binding.program
    say(f"{record.ref} goes to {program or 'the next program to start'} in {record.target}.")
    for endpoint in record.endpoints:
        say(f"It lists {endpoint.ref}.")


@command("link", "router sessions link github:octo/repo#15 github:octo/repo#16")
@ref_argument()
@click.argument("pr")
def link(ref: str, pr: str) -> None:
    """Add a pull request to a record."""
    seat = current_seat()
    owner = within_reach(seat, ref)
    say(f"{owner} lists {sessions.link(seat, owner, ref_of(seat, pr)).ref}.")


@command("unlink", "router sessions unlink github:octo/repo#15 github:octo/repo#16")
@ref_argument()
@click.argument("pr")
def unlink(ref: str, pr: str) -> None:
    """Take a pull request off a record."""
    seat = current_seat()
    sessions.unlink(seat, owner := within_reach(seat, ref), pull := ref_of(seat, pr))
    say(f"{owner} no longer lists {pull}.")


@command("pause", "router sessions pause github:octo/repo#15")
@ref_argument()
def pause(ref: str) -> None:
    """Hold a record's deliveries, and its pull requests', until it is resumed."""
    seat = current_seat()
    sessions.pause(seat, item := within_reach(seat, ref))
    say(f"{item} is paused.")


@command("resume", "router sessions resume github:octo/repo#15")
@ref_argument()
def resume(ref: str) -> None:
    """Make a paused or closed record active, and send what waited."""
    seat = current_seat()
    with room_to_reopen(seat, item := within_reach(seat, ref)):
        sessions.resume(seat, item)
    say(f"{item} is active.")
