"""One conversation's compactions: a file to which each reading that learns something adds a line."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from registry import files
from router.harnesses.contract import Cursor, Found, Reading
from router.harnesses.kinds import Kind

MAX_BYTES = 64 * 2**20  # of transcripts, in one reading
MAX_FILES = 16

Reason = Literal["not-collected", "store-incomplete", "store-unreadable", "harness-unsupported"]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Count:
    count: int | None  # unless known, the least that we saw
    known: bool
    reason: Reason | None


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    compactions: list[str] = []
    cursors: dict[str, Cursor] = {}
    reason: Reason | None = None  # holds until the next line
    lasting: bool = False  # the reason holds for good
    mends: bool = False  # it follows a torn line, and has read that one's part again


@dataclass
class _Sum:
    ids: set[str] = field(default_factory=set)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    latest: Reason | None = "not-collected"
    lasting: Reason | None = None
    torn: bool = False

    def add(self, line: _Line) -> None:
        self.ids.update(line.compactions)
        self.cursors.update(line.cursors)
        self.latest = line.reason
        if line.lasting:
            self.lasting = self.lasting or line.reason
        if self.torn and not line.mends:  # damaged later, and the cursors have moved on
            self.lasting = self.lasting or "store-incomplete"
        self.torn = False


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file

    def count(self) -> Count:
        try:
            total = self._sum()
        except OSError:
            return Count(None, False, "store-unreadable")
        reason = total.lasting or ("store-incomplete" if total.torn else total.latest)
        return Count(len(total.ids) or None, False, reason) if reason else Count(len(total.ids), True, None)

    def collect(self, kind: Kind, session_id: str, transcripts: tuple[str, ...] = ()) -> None:
        """Read on. A kind that fails or breaks the contract leaves the ledger as it was."""

        def read_on(total: _Sum) -> _Line:
            reading = Reading(session_id, transcripts, dict(total.cursors), MAX_BYTES, MAX_FILES)
            return _line(_checked(kind.compactions(reading), total.cursors), total)

        self._extend(read_on)

    def note_loss(self) -> None:
        """Record that the conversation has had a session whose transcript can never be read."""
        self._extend(lambda _: _Line(reason="store-incomplete", lasting=True))

    def _extend(self, learn: Callable[[_Sum], _Line]) -> None:
        try:
            with files.locked(self._file.with_suffix(".lock")):
                line = learn(total := self._sum())
                news = line.compactions or line.cursors or (line.lasting and not total.lasting)
                if news or total.torn or line.reason != total.latest:
                    line.mends = total.torn
                    self._append(b"\n" * total.torn + msgspec.json.encode(line) + b"\n")
        except Exception as error:  # noqa: BLE001 (a plug-in may raise anything, and no delivery may wait on a count)
            log.warning("could not count compactions: %r", error)

    def _sum(self) -> _Sum:
        """Add up the ledger's lines. A torn one is skipped: its cursors are lost too, so its part is read again."""
        total = _Sum()
        *lines, rest = (self._file.read_bytes() if self._file.exists() else b"").split(b"\n")
        for line in filter(None, lines):
            try:
                total.add(msgspec.json.decode(line, type=_Line))
            except ValueError:
                total.torn = True
        total.torn |= bool(rest)
        return total

    def _append(self, content: bytes) -> None:
        with open(self._file, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _checked(answer: object, before: dict[str, Cursor]) -> Found | None:
    if answer is None:
        return None
    if not isinstance(answer, Found):
        raise TypeError("the answer is not a Found")
    found = msgspec.convert(msgspec.to_builtins(answer), Found)
    steps = [cursor.offset - before.get(path, Cursor(0, "")).offset for path, cursor in found.cursors.items()]
    if any(cursor.offset < 0 for cursor in found.cursors.values()) or (min(steps, default=0) < 0 and not found.lost):
        raise ValueError("a cursor went backwards")
    if sum(step for step in steps if step > 0) > MAX_BYTES or sum(step > 0 for step in steps) > MAX_FILES:
        raise ValueError("the budget was overspent")
    if not all(found.compactions) or (found.compactions and not found.cursors):
        raise ValueError("a compaction has no id, or no cursor moved past it")
    return found


def _line(found: Found | None, total: _Sum) -> _Line:
    if found is None:
        return _Line(reason="harness-unsupported", lasting=True)
    reason: Reason | None = None
    if found.lost or (found.unfinished and not found.unreadable):
        reason = "store-incomplete"
    elif found.unreadable:
        reason = "store-unreadable"
    elif not found.cursors and not total.cursors:
        reason = "not-collected"
    new = [one for one in dict.fromkeys(found.compactions) if one not in total.ids]
    return _Line(new, dict(found.cursors), reason, found.lost)
