"""`router hooks`."""

import click

from router.cli.base import command, current_seat, group
from router.cli.output import say

_EXAMPLE = "router hooks install octo/repo --url https://seat.example.com"


@group("hooks", _EXAMPLE)
def hooks() -> None:
    """Set up webhooks on a forge."""


@command("install", _EXAMPLE)
@click.argument("repo")
@click.option("--url", required=True, help="Where the forge reaches this seat. With no path, /webhooks/NAME is added.")
def install(repo: str, url: str) -> None:
    """Leave REPO with one webhook to this URL, with the right events and secret."""
    from router.operations import hooks as operations

    done = operations.install(current_seat(), repo, url)
    say(f"{'Updated' if done.replaced else 'Added'} the webhook of {done.repo} to {done.url}")


hooks.add_command(install)
