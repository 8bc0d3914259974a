"""`router poll`."""

from router.cli.base import command, current_seat, require_config
from router.cli.output import warn
from router.operations import poll as operations


@command("poll", "router poll", "* * * * * PATH=$HOME/.local/bin:$PATH router poll  # in a crontab")
def poll() -> None:
    """Ask the forges what has happened, once, and deliver it.

    Reads each repository under [[repos]]. Prints nothing unless something is wrong.
    """
    require_config()
    faults = operations.poll(current_seat())
    for fault in faults:
        warn(f"router: cannot poll {fault}")
    if faults:
        raise SystemExit(1)
