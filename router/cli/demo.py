"""`router demo`."""

import signal
import textwrap

import click

from router.cli.base import command


@command("demo", "router demo")
def demo() -> None:
    """Watch the main job, on a throwaway tmux server and home."""
    from router.operations.demo import staged, tell

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)  # clean up as after Ctrl-C
    click.echo("A real router, real HTTP and a real tmux server. The demo plays GitHub, and `cat` plays the agent.")
    with staged() as stage:
        for number, step in enumerate(tell(stage), 1):
            click.secho(f"\n{number}. {step.title}", bold=True)
            click.secho(f"   {step.action}", dim=True)
            click.echo(textwrap.indent(_framed(step.pane, step.result) if step.pane else step.result.strip(), "   "))
    click.secho("\nEvery step held, and nothing is left behind.", fg="green")
    click.echo("Next, in a checkout of your own: router init")


def _framed(pane: str, text: str) -> str:
    lines = [click.style(line, fg="cyan") if line.startswith(">") else line for line in text.splitlines()]
    return "\n│ ".join([f"┌ tmux session {pane}", *lines]) + "\n└"
