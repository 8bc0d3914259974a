"""What commands print. Text is cleaned, whoever wrote it."""

import json
import sys

from registry import Record, Store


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
