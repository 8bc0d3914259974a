"""`router console`: sign-in links and tokens."""

from collections.abc import Callable
from typing import Any

import click

from router.cli.base import command, current_app, group
from router.cli.output import say
from router.console import tokens
from router.principals import Principal


def _principal_option(function: Callable[..., Any]) -> Callable[..., Any]:
    return click.option(
        "--tester",
        "principal",
        is_flag=True,
        callback=lambda _c, _p, tester: "tester" if tester else "human",
        help="For the tester's listener, in place of your own.",
    )(function)


@group("console", "router console url")
def console() -> None:
    """Sign in to the console that `router serve` shows on [console] listen."""


@command("url", "router console url")
@_principal_option
def url(principal: Principal) -> None:
    """Print a link that signs one browser in. It works once, within 10 minutes."""
    say(tokens.link(current_app(), principal))


@command("token", "router console token --tester")
@_principal_option
def token(principal: Principal) -> None:
    """Print a bearer token for scripts. It lasts 90 days."""
    say(tokens.token(current_app(), principal))


@command("revoke", "router console revoke --tester")
@_principal_option
def revoke(principal: Principal) -> None:
    """Sign every browser out, and end every link and token."""
    say(f"{tokens.revoke(current_app(), principal)} revoked.")


for each in (url, token, revoke):
    console.add_command(each)
