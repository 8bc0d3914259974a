"""`router doctor`."""

import click

from router.cli.base import command, current_home, format_option
from router.cli.output import print_json
from router.text import one_line

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@command("doctor", "router doctor", """router doctor --format json | jq '.[] | select(.level == "fault")'""")
@format_option
def doctor(as_json: bool) -> None:
    """Check the set-up, and say how to fix each fault.

    Exits with 1 if there is a fault. A note is worth knowing, and may be just what you want.
    """
    from router.operations.doctor import examine

    findings = list(examine(current_home()))
    faults = sum(finding.level == "fault" for _, finding in findings)
    if as_json:
        print_json([{"check": check, **finding._asdict()} for check, finding in findings])
    else:
        for check, (level, message, fix) in findings:
            click.echo(f"{click.style(level.ljust(5), fg=_COLOURS[level])}  {check:<10}  {one_line(message, 2000)}")
            if fix:
                click.echo(f"{'':19}fix: {one_line(fix, 2000)}")
        click.echo(f"\n{faults or 'No'} fault{'' if faults == 1 else 's'}.")
    click.get_current_context().exit(1 if faults else 0)
