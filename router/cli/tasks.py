"""`router sessions tasks`."""

import click

from router.cli.base import command, format_option
from router.cli.calling import perform
from router.cli.output import print_json, say
from router.cli.tables import print_table
from router.operations.coordinating.tasks import Tasks

_ACTIONS = click.Choice(["list", "add", "update", "remove", "reorder"], case_sensitive=False)
_STATUSES = click.Choice(["todo", "doing", "blocked", "done"], case_sensitive=False)


@command(
    "tasks",
    "router sessions tasks --ref github:octo/repo#15",
    "router sessions tasks add --title 'Write the migration' --child local:migration",
    "router sessions tasks update t3fa9c2 --status done",
    "router sessions tasks reorder t77b0e1 t3fa9c2",
)
@click.argument("action", type=_ACTIONS, default="list")
@click.argument("ids", nargs=-1)
@click.option("--ref", metavar="REF", help="Whose list. [default: an agent's own]")
@click.option("--title")
@click.option("--status", type=_STATUSES)
@click.option("--note")
@click.option("--child", metavar="REF", help="The child that works on it.")
@format_option
def tasks(action: str, ids: tuple[str, ...], as_json: bool, **arguments: object) -> None:
    """Show or change a record's task list."""
    if action != "reorder" and len(ids) > 1:
        raise click.UsageError(f"`{action}` does not take several ids")
    named = {"order": ids} if action == "reorder" else {"id": next(iter(ids), None)}
    answer = perform(Tasks, action=action, **named, **arguments)
    keys = ("id", "status", "title", "child", "note")
    if as_json:
        print_json(answer)
    elif answer["tasks"]:
        print_table([key.upper() for key in keys], ([task.get(key, "") for key in keys] for task in answer["tasks"]))
    else:
        say("There are no tasks.")
