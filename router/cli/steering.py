"""The `sessions` commands that start, steer and end children."""

import json
import sys
from typing import BinaryIO

import click

from router.cli.base import command, format_option, ref_argument
from router.cli.calling import current_call, perform
from router.cli.output import print_json, say, warn
from router.errors import UsageError
from router.operations.coordinating import batches, notifying, spawning, steering

_parent_option = click.option("--parent", metavar="REF", help="Whose child it is. An agent's are its own.")
_reason_option = click.option("--reason", default="", help="Stored on the record.")


@command("spawn", "router sessions spawn 'Write the migration' --name migration --parent github:octo/repo#15")
@click.argument("message", default="")
@click.option("--issue", metavar="REF", help="An issue for it to own.")
@click.option("--name", help="Without an issue, its ref is local:NAME.")
@click.option("--harness", help="[default: its parent's]")
@click.option("--seat", help="[default: this one]")
@_parent_option
@format_option
def spawn(as_json: bool, **arguments: object) -> None:
    """Start a child, and print its ref. With no message it is left idle."""
    answer = perform(spawning.Spawn, **arguments)
    print_json(answer) if as_json else say(answer["child_ref"])


@command("spawn-batch", """echo '[{"name": "api", "message": "Build the API"}]' | router sessions spawn-batch -""")
@click.argument("file", type=click.File("rb"))
@_parent_option
@format_option
def spawn_batch(file: BinaryIO, parent: str | None, as_json: bool) -> None:
    """Start up to 10 children from a JSON array of spawn's arguments. Exits 1 if any was not started."""
    try:
        children = json.load(file)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.name} is not JSON: {error}") from None
    answer = perform(batches.SpawnBatch, children=children, parent=parent)
    if as_json:
        print_json(answer)
    else:
        for result in answer["results"]:
            say(result["child_ref"])
        for denied in answer["denied"]:
            warn(f"router: entry {denied['index']} was not started: {denied['reason']}")
    sys.exit(1 if answer["denied"] else 0)


@command("send", "router sessions send local:migration 'Keep the old column for now'")
@ref_argument()
@click.argument("message")
@format_option
def send(ref: str, message: str, as_json: bool) -> None:
    """Queue a message for a session."""
    answer = perform(steering.Send, ref=ref, message=message)
    print_json(answer) if as_json else say(f"Queued as {answer['event']}")


@command("cancel", "router sessions cancel local:migration")
@ref_argument()
@format_option
def cancel(ref: str, as_json: bool) -> None:
    """Interrupt a session's current turn. The session stays."""
    answer = perform(steering.Cancel, ref=ref)
    how = "was interrupted" if answer["interrupted"] else "was not in a turn"
    print_json(answer) if as_json else say(f"{answer['ref']} {how}.")


@command("close", "router sessions close github:octo/repo#15 --reason 'done in another issue'")
@ref_argument()
@_reason_option
def close(ref: str, reason: str) -> None:
    """Close a record: interrupt its agents, and withdraw what waits. Its file stays."""
    item = steering.end(current_call(), steering.Close, ref=ref, reason=reason)
    say(f"{item} is closed.")


@command("close-all-children", "router sessions close-all-children github:octo/repo#15 --reason 'all merged'")
@ref_argument("parent", required=False)
@_reason_option
@format_option
def close_all_children(parent: str | None, reason: str, as_json: bool) -> None:
    """Close each child of a record; an agent's own by default. Exits 1 if any could not be closed."""
    answer = perform(steering.CloseAllChildren, parent=parent, reason=reason)
    lines = [f"{ref} is closed." for ref in answer["closed"]]
    lines += [f"{each['ref']} {how}: {each['reason']}." for how in ("skipped", "failed") for each in answer[how]]
    print_json(answer) if as_json else say("\n".join(lines) or "There are no children.")
    sys.exit(1 if answer["failed"] else 0)


def _remove(ref: str) -> None:
    """Remove a record, and its pull requests with it. This cannot be undone."""
    item = steering.end(current_call(), steering.Delete, ref=ref)
    say(f"The record of {item} is removed.")


reset = command("reset", "router sessions reset github:octo/repo#15")(ref_argument()(_remove))
delete = command("delete", "router sessions delete local:migration")(ref_argument()(_remove))
delete.help = f"The same as `router sessions reset`.\n\n{reset.help}"


@command("notify", "router sessions notify 'The migration needs a decision'")
@click.argument("message")
def notify(message: str) -> None:
    """Tell the human, through [notify] and `router inbox`."""
    perform(notifying.Notify, message=message)
