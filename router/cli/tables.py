"""Tables for people. Every cell is plain text, whoever wrote it."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from router.text import clean

_STYLES = {
    **dict.fromkeys(["alive", "active", "delivered", "idle"], "green"),
    **dict.fromkeys(["paused", "waiting", "no agent", "needs-input", "starting"], "yellow"),
    **dict.fromkeys(["gone", "exited", "dead"], "red"),
    **dict.fromkeys(["closed", "ignored", "none", "unknown"], "dim"),
}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells wrap to fit a terminal, and never in a pipe."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = [clean(str(cell)).replace("\n", " ") for cell in row]
        table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as drawn:
        console.print(table)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
