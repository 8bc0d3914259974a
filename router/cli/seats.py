"""`router seats`."""

import click

from router.cli.base import command, current_app, group
from router.cli.children import seats_list
from router.cli.output import say
from router.coordinator import cluster
from router.operations.naming import ref_of


@group("seats", "router seats list")
def seats() -> None:
    """The machines that share one webhook URL."""


@command("release", "router seats release github:octo/repo#15")
@click.argument("ref")
def release(ref: str) -> None:
    """Free a claim, so that another seat can take the item."""
    app = current_app()
    say(cluster.release(app, ref_of(app, ref)))


seats.add_command(seats_list)
seats.add_command(release)
