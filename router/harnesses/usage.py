"""Counts a conversation's tokens and dollars, from its transcripts and its reports.

Each figure is stored under an id, such as that of the model's reply, in a file beside the activity file. So a figure
that is read again counts once, even from a copy of the transcript, and still counts when the transcript is gone.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import msgspec

from registry import files
from router.harnesses.activity import Activity
from router.harnesses.contract import Usage
from router.harnesses.kinds import Kind


class _Counted(msgspec.Struct):
    figures: dict[str, Usage] = {}
    offsets: dict[str, int] = {}  # how far each transcript has been read


def total(parts: Iterable[Usage | None]) -> Usage | None:
    """Add up usages. A field that none of them measured stays None."""
    columns = [[value for value in column if value is not None] for column in zip(*map(astuple, filter(None, parts)))]  # noqa: B905
    return Usage(*(sum(column) if column else None for column in columns)) if columns else None


def figures(activity_file: Path) -> dict[str, Usage]:
    """Return what has been counted, by id."""
    return _load(activity_file.with_suffix(".usage.json"))[1].figures


def count(activity_file: Path, kind: Kind, known: Activity, reported: Mapping[str, Usage]) -> Usage | None:
    """Read on in the transcripts, and return the conversation's total. The caller holds the activity file's lock."""
    file = activity_file.with_suffix(".usage.json")
    stored, counted = _load(file)
    counted.figures.update(reported)
    named = [*counted.offsets, *known.transcripts, known.transcript, *map(str, kind.find_transcripts(known.session_id))]
    for path in dict.fromkeys(os.path.realpath(name) for name in named if name):
        with suppress(OSError):
            _read_on(path, kind, counted)
    if (counted.figures or counted.offsets) and (content := msgspec.json.encode(counted)) != stored:
        files.replace(file, content)
    return total(counted.figures.values())


def _load(file: Path) -> tuple[bytes, _Counted]:
    stored = file.read_bytes() if file.exists() else b""
    try:
        return stored, msgspec.json.decode(stored, type=_Counted)
    except msgspec.DecodeError:
        return stored, _Counted()


def _read_on(path: str, kind: Kind, counted: _Counted) -> None:
    if not kind.read_usage:
        return
    with Path(path).open("rb") as file:
        offset = counted.offsets.get(path, 0)
        offset = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
        while (line := file.readline()).endswith(b"\n"):
            offset += len(line)
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                if b"usage" in line and (found := kind.read_usage(json.loads(line))):
                    counted.figures[str(found[0])] = msgspec.convert(vars(found[1]), Usage)
    counted.offsets[path] = offset
