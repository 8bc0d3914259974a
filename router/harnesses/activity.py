"""What an agent's hooks have said, in a file that the hook writes and anyone reads."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from registry import files
from router.harnesses.contract import Report

VARIABLE = "ROUTER_ACTIVITY"  # names the file, in an agent's environment
_PROMPT_ID = re.compile(r"\b[0-9a-f]{10}\b")
_IDS_KEPT = 50


class Activity(msgspec.Struct, omit_defaults=True):
    state: Literal["working", "idle", "needs-input"] | None = None
    heard_at: float = 0  # 0 until this run's first report
    session_id: str = ""
    transcript: str = ""
    transcripts: list[str] = []  # of each session that is known to have written one
    taken: list[str] = []  # the ids at the end of the latest prompts
    latest: list[str] = []  # those of the very latest
    compacted_at: float = 0

    def hear(self, report: Report) -> None:
        self.heard_at = time.time()
        self.state = report.state or self.state
        self.session_id = report.session_id or self.session_id
        self.transcript = report.transcript or self.transcript
        if report.prompt:
            self.latest = _PROMPT_ID.findall(report.prompt)[-3:]
            self.taken = [*self.taken, *self.latest][-_IDS_KEPT:]
        if report.compacted:
            self.compacted_at = self.heard_at
        if (report.turn_ended or report.compacted) and report.transcript not in ("", *self.transcripts):
            self.transcripts.append(report.transcript)


def read(file: Path) -> Activity:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Activity)
    except (FileNotFoundError, msgspec.DecodeError):
        return Activity()


@contextmanager
def changing(file: Path) -> Iterator[Activity]:
    with files.locked(file.with_suffix(".lock")):
        activity = read(file)
        yield activity
        files.replace(file, msgspec.json.encode(activity))
