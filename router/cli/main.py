"""The entry point."""

import gc
import signal
import sys
from contextlib import suppress

from registry import Store, StoreError
from router.cli.output import print_records
from router.home import Home


def main() -> None:
    if sys.argv[1:] == ["sessions", "list", "--format", "json"]:
        # Status bars run this every few seconds, and importing click would take longer than all the rest.
        gc.disable()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with suppress(StoreError):  # the usual way reports it
            print_records(Store(Home.find().sessions))
            return
    from router.cli.root import cli

    cli(prog_name="router")
