"""Reads what is new in transcripts of JSON lines, within a budget."""

import glob
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from router.harnesses.contract import Cursor, Found, Launch, Reading

_SAMPLE = 512  # bytes of a file's start, and of what lies before the cursor, that make its fingerprint


@dataclass(frozen=True)
class Transcripts:
    variable: str  # names the program's folder
    folder: str  # where that is otherwise
    pattern: str  # a session's file within it, with {} for the id
    compaction_id: Callable[[dict[str, Any]], object]  # None for an entry that is no compaction

    def find(self, session_id: str) -> list[Path]:
        root = Path(os.environ.get(self.variable) or self.folder).expanduser()
        plain = session_id and "/" not in session_id
        return sorted(root.glob(self.pattern.format(glob.escape(session_id)))) if plain else []

    def has_session(self, launch: Launch) -> bool:
        return bool((launch.transcript and launch.transcript.is_file()) or self.find(launch.session_id))

    def read(self, reading: Reading) -> Found:
        named = [*reading.cursors, *reading.transcripts, *map(str, self.find(reading.session_id))]
        scan = _Scan(self.compaction_id, reading.max_bytes, reading.max_files)
        for path in dict.fromkeys(map(os.path.realpath, named)):
            scan.file(path, reading.cursors.get(path))
        return Found(tuple(scan.ids), scan.cursors, scan.lost, scan.unfinished, scan.unreadable)


@dataclass
class _Scan:
    compaction_id: Callable[[dict[str, Any]], object]
    bytes_left: int
    files_left: int
    ids: list[str] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    lost: bool = False
    unfinished: bool = False
    unreadable: bool = False

    def file(self, path: str, cursor: Cursor | None) -> None:
        try:
            with Path(path).open("rb") as file:
                offset = cursor.offset if cursor else 0
                if cursor and _cursor(file, offset) != cursor:
                    self.lost, offset = True, 0
                if (moved := _cursor(file, self._read_on(file, offset))) != cursor:
                    self.cursors[path] = moved
        except FileNotFoundError:
            self.lost |= cursor is not None
            self.unfinished = True
        except OSError:
            self.unreadable = True

    def _read_on(self, file: BinaryIO, offset: int) -> int:
        size = os.fstat(file.fileno()).st_size
        file.seek(offset)
        if offset < size and self.files_left:
            self.files_left -= 1
            while (line := file.readline(self.bytes_left)).endswith(b"\n"):
                offset += len(line)
                self.bytes_left -= len(line)
                self._note(line)
            self.bytes_left -= len(line)
        self.unfinished |= offset < size
        return offset

    def _note(self, line: bytes) -> None:
        if b"compact" not in line:
            return
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            self.lost = True  # it may have been one
            return
        if isinstance(entry, dict) and (found := self.compaction_id(entry)) is not None:
            self.ids.append(str(found))


def _cursor(file: BinaryIO, offset: int) -> Cursor:
    size = min(offset, _SAMPLE)
    sample = os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, offset - size)
    return Cursor(offset, hashlib.sha256(sample).hexdigest()[:16])
