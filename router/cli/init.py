"""`router init`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from router.cli.base import command, current_home
from router.cli.output import say
from router.config import Config
from router.config.settings import FORGE_KINDS
from router.operations import remotes

_KINDS = click.Choice(FORGE_KINDS, case_sensitive=False)


@command("init", "cd ~/src/repo && router init", "router init --allow octo --kind gitea  # asks nothing")
@click.option("--allow", metavar="LOGIN", multiple=True, help="Whose words may reach an agent. Repeat it for more.")
@click.option("--kind", type=_KINDS, help="The kind of forge, where its address does not tell. Forgejo is gitea.")
def init(allow: tuple[str, ...], kind: str | None) -> None:
    """Write a config and a fresh secret. Never overwrites.

    In a git checkout, the config is for its remote. At a terminal, and without --allow, it asks first.
    """
    from router.operations import init

    home = current_home()
    init.require_fresh(home)
    remote = remotes.find(Path.cwd(), kind)
    if sys.stdin.isatty() and sys.stdout.isatty() and not allow:
        remote = _offer(remote, kind) if remote else None
        allow = (click.prompt("Your login on the forge", default="", show_default=False),)
    config = init.init(home, remote.kind if remote else kind or FORGE_KINDS[0], remote, allow)
    say(f"Wrote {home.config_file}" + (f" for {remote.name} on {remote.url} ({remote.kind})." if remote else "."))
    for number, step in enumerate(_next_steps(config), 1):
        say(f"\n{number}. " + step.replace("\n", "\n   "))


def _offer(remote: remotes.Remote, kind: str | None) -> remotes.Remote | None:
    if not click.confirm(f"Set up for {remote.name} on {remote.url}?", default=True):
        return None
    if remote.is_public or kind:
        return remote
    return remotes.find(remote.checkout, click.prompt("Its kind", type=_KINDS, default=remote.kind))


def _next_steps(config: Config) -> Iterator[str]:
    from router.operations.doctor.settings import allowed_hosts_advice

    [(name, forge)] = config.forges.items()
    repo = config.repos[0].name if config.repos else "OWNER/REPO"
    if not config.routing.allow:
        yield "Put your login in `allow` there. Until then, nobody's words reach an agent."
    if not config.repos:
        yield "Name your repository there, under [[repos]], and check the forge's `kind` and `url`."
    yield f"Put an access token for {forge.host} in {shlex.quote(str(forge.token_file))}"
    yield "Start your agent in tmux, and give it an issue:\n  router sessions register ISSUE-URL --target SESSION"
    yield (
        "Let the events in. From anywhere, now or every minute from cron:\n  router poll\n"
        "Or at once, where the forge can reach this machine:\n"
        f"  router hooks install {repo} --url https://YOUR-HOST/webhooks/{name}\n  router serve\n"
        f"For a webhook made by hand, the secret is in {shlex.quote(str(forge.secret_file))}"
    )
    if advice := allowed_hosts_advice(config, forge):
        yield f"For webhooks {advice}"
    yield "Check it all:\n  router doctor"
