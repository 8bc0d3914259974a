"""Names for the folders of a work item's loops, and for those of its specs."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from registry import Record, Ref, Session
from router.events import digest
from router.loops.state import folder_name

_INNER = "/pr-loops/"


def new_outer_folder(root: Path, ref: Ref) -> str:
    """Made here, so that no other loop gets it. An item that was reset has left its folder behind."""
    for count in itertools.count(1):
        name = _slug(ref.key) + (f".{count}" if count > 1 else "")
        with suppress(FileExistsError):
            (root / name).mkdir(mode=0o700)
            break
    return name


def inner_folder(record: Record, pull: Ref) -> str:
    elsewhere = "" if pull.repo == record.ref.repo else f"{_slug(pull.repo.key)}-{digest(pull.repo.key)[:6]}/"
    return f"{folder_name(record)}{_INNER}{elsewhere}pr-{pull.number}"


def specs(record: Record) -> Path:
    return Path(record.cwd or "", "docs", "specs", f"issue-{record.ref.number}")


def own_specs(session: Session) -> str:
    """Within `specs`: a pull request's are named like the folder of its state."""
    return folder_name(session).partition(_INNER)[2] or "."


def _slug(key: str) -> str:
    return re.sub(r"[^a-z0-9_.]", "-", key)[:200]
