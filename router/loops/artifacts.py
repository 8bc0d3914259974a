"""Reads the Markdown files that a node must leave."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from registry import codec

_HEADING = re.compile(r" {0,3}(#{1,6})\s(.*)")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_COMMENT = re.compile(r"^[ \t]*+<!--.*?(?:-->|\Z)", re.DOTALL | re.MULTILINE)


class Reading(NamedTuple):
    faults: list[str]
    verdict: str = ""  # the first word under the heading Verdict
    written: int = 0  # when the file was, in nanoseconds


def read(path: Path, required: Iterable[str]) -> Reading:
    try:
        written, text = path.stat().st_mtime_ns, codec.read(path).decode("utf-8-sig")
    except FileNotFoundError:
        return Reading([f"{path} is missing"])
    except UnicodeError:
        return Reading([f"{path} is not UTF-8 text"])
    except (OSError, ValueError) as error:
        return Reading([f"{path} cannot be read: {getattr(error, 'strerror', error)}"])
    if not (text := _COMMENT.sub("", text).strip()):
        return Reading([f"{path} is empty"])
    found, faults = _sections(text), []
    for name in required:
        if _plain(name) not in found:
            faults.append(f'{path} has no section "{name}"')
        elif not found[_plain(name)]:
            faults.append(f'{path} has nothing under "{name}"')
    verdict = re.search(r"[a-z]+", " ".join(found.get("verdict", ())).lower())
    return Reading(faults, verdict[0] if verdict else "", written)


def _sections(text: str) -> dict[str, list[str]]:
    """The lines of content under each heading, those of its subsections among them."""
    found: dict[str, list[str]] = {}
    within: dict[int, str] = {}
    fence = ""
    for line in text.splitlines():
        if (mark := _FENCE.match(line)) and mark[1].startswith(fence):
            fence = "" if fence else mark[1]
        elif not fence and (heading := _HEADING.match(line)):
            depth, title = len(heading[1]), _plain(heading[2])
            within = {level: name for level, name in within.items() if level < depth} | {depth: title}
            found.setdefault(title, [])
        elif line.strip():
            for name in within.values():
                found[name].append(line)
    return found


def _plain(heading: str) -> str:
    return " ".join(heading.casefold().split()).strip("#*_: ")
