"""What commands print: text, JSON and tables. Text is cleaned, whoever wrote it."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from registry import Record, Store
from router.text import clean

# What commands print. Text is cleaned, whoever wrote it.


def print_json(value: object) -> None:
    """A list has one item a line."""
    if isinstance(value, list) and value:
        print("[\n" + ",\n".join(map(json.dumps, value)) + "\n]", flush=True)
    else:
        print(json.dumps(value, indent=2), flush=True)


def say(text: str) -> None:
    from router.text import clean

    print(clean(text), flush=True)


def warn(text: str) -> None:
    from router.text import one_line

    print(one_line(text, 2000), file=sys.stderr)


def readable_records(store: Store) -> list[Record]:
    """With a warning for each file that is not one."""
    records, faults = store.scan()
    for fault in faults:
        warn(f"warning: {fault}")
    return records


def print_records(store: Store) -> None:
    print_json([record.data for record in readable_records(store)])


# Tables for people. Every cell is plain text, whoever wrote it.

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
