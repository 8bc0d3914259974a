"""`router inbox`."""

from router.cli.base import command, current_seat, format_option
from router.cli.output import print_json, say
from router.cli.tables import print_table
from router.operations import notices


@command("inbox", "router inbox")
@format_option
def inbox(as_json: bool) -> None:
    """Show the notices for you, newest first."""
    latest = notices.latest(current_seat())
    if as_json:
        print_json(latest)
    elif latest:
        print_table(["AT", "NOTICE"], [(notice["at"], notice["text"]) for notice in latest])
    else:
        say("Nothing needs you.")
