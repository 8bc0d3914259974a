"""Where a loop stands and how it got there: the file `graph-state.json`."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from registry import Session, Unreadable, codec, files

ROOT = "loops"  # within the seat's state folder
FILE = "graph-state.json"
# A record and an endpoint each name their own folder, so a loop outlives a rename, and a reset starts a new one.
FOLDER_KEY = "loopFolder"
_FOLDER_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """One line of the audit trail."""

    at: str
    action: str
    node: str
    to: str = ""
    by: str = ""
    reason: str = ""
    skipped: tuple[str, ...] = ()
    undone: tuple[str, ...] = ()
    event: str = ""  # the key of the forge's event that caused it

    def __str__(self) -> str:
        parts = [
            f"{self.action} at {self.node}",
            f" → {self.to}" if self.to else "",
            f", by {self.by}" if self.by else "",
            f": {self.reason}" if self.reason else "",
            f" (skipped: {', '.join(self.skipped)})" if self.skipped else "",
            f" (left undone: {', '.join(self.undone)})" if self.undone else "",
        ]
        return "".join(parts)


class State(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    graph: str
    node: str
    entered_at: float
    pull: bool = False  # it walks the graph for pull requests
    cause: str = ""  # why it came back to this node
    assigned: bool = False  # this node's assignment is queued
    head: str = ""  # of its pull request, if the forge has said
    approved_by: str = ""
    verdicts: dict[str, float] = {}  # when each person last approved or requested changes, by the forge's clock
    ended: bool = False
    merged: bool = False
    skips: list[str] = []  # nodes to pass over when they are reached
    outdated: dict[str, int] = {}  # each review that was there when the loop last went back, and when it was written
    trail: list[Step] = []


def folder_name(session: Session) -> str:
    """Within ROOT; empty if it names none."""
    return name if _FOLDER_NAME.fullmatch(name := session.text(FOLDER_KEY)) else ""


def read(folder: Path) -> State | None:
    path = folder / FILE
    try:
        return msgspec.json.decode(codec.read(path).decode("utf-8-sig"), type=State)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise Unreadable(path, str(getattr(error, "strerror", error))) from None


def encode(state: State) -> bytes:
    return msgspec.json.format(msgspec.json.encode(state), indent=2) + b"\n"


def write(folder: Path, state: State) -> None:
    """The caller holds the folder's lock."""
    files.replace(folder / FILE, encode(state))
