"""`router serve`."""

from contextlib import closing

from router.cli.base import command, current_home, require_config
from router.wiring import Seat


@command("serve", "router serve", "kill -HUP $PID  # take up a changed config")
def serve() -> None:
    """Receive webhooks and deliver them, until SIGTERM."""
    from router.cli.logs import start_logging
    from router.web import service

    require_config()
    with closing(Seat(current_home(), serving=True)) as seat:
        start_logging(seat.config.log.format)
        service.serve(seat)
