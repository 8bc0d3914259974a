"""`router seats`."""

from copy import copy

import click

from router.cli import watching
from router.cli.base import command, current_seat, epilog, group
from router.cli.output import say
from router.operations import cluster
from router.operations.naming import ref_of


@group("seats", "router seats list")
def seats() -> None:
    """The machines that share one webhook URL."""


@command("release", "router seats release github:octo/repo#15")
@click.argument("ref")
def release(ref: str) -> None:
    """Free a claim, so that another seat can take the item."""
    seat = current_seat()
    say(cluster.release(seat, ref_of(seat, ref)))


_list = copy(watching.list_seats)
_list.name, _list.epilog = "list", epilog("router seats list --label gpu")
seats.add_command(_list)
seats.add_command(release)
