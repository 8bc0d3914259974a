"""`router reply`."""

import sys

import click

from router.cli.base import command
from router.cli.calling import perform
from router.cli.output import say
from router.operations.coordinating.replying import Reply


@command("reply", 'router reply "The tests pass now."', "router reply - < answer.md")
@click.argument("text", nargs=-1, required=True)
def reply(text: tuple[str, ...]) -> None:
    """As the agent of a thread, answer in the console's chat. A TEXT of - is read from standard input."""
    perform(Reply, text=sys.stdin.buffer.read().decode("utf-8-sig", "replace") if text == ("-",) else " ".join(text))
    say("Replied.")


reply.context_settings["ignore_unknown_options"] = True  # an answer may begin with a dash
reply.context_settings["help_option_names"] = ["--help"]  # and its letters are not to be searched for an -h
