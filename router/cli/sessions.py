"""`router sessions`, and its `list`."""

from registry import Record
from router.cli.base import command, current_app, format_option, group
from router.cli.output import print_json, readable_records, say

_VERBS = {
    "list": "sessions",
    "show": "records",
    "attach": "records",
    "start": "records",
    "compactions": "records",
    **dict.fromkeys(["register", "link", "unlink", "pause", "resume"], "records"),
    **dict.fromkeys(["close", "reset", "spawn", "spawn-batch", "send", "cancel"], "children"),
    **dict.fromkeys(["close-all-children", "delete", "notify"], "children"),
    **dict.fromkeys(["children", "inspect", "wait", "list-seats"], "children"),
    "tasks": "children",
}


@group("sessions", "router sessions register github:octo/repo#15 --target issue-15", lazy=_VERBS)
def sessions() -> None:
    """Work items, their pull requests and their panes.

    A REF is written like github:octo/repo#15, or as the item's URL.
    """


def _as_json(record: Record) -> object:
    if not (record.live and record.binding and record.binding.spawned):
        return record.data
    from router.cli.records import record_json  # slow to import, and only an agent that we started reports failures

    return record_json(record)


@command("list", "router sessions list", "router sessions list --format json | jq -r '.[].workItem.ref'")
@format_option
def list_(as_json: bool) -> None:
    """Show every record, with its pull requests under it."""
    records = readable_records(current_app().store)
    if as_json:
        print_json(list(map(_as_json, records)))
    elif records:
        from router.cli.records import print_statuses

        print_statuses(records)
    else:
        say("There are no records yet. `router sessions register REF` adopts a pane.")
