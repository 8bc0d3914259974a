"""Reads the Markdown files that a node must leave."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from registry import codec

_HEADING = re.compile(r" {0,3}(#{1,6})\s(.*)")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_COMMENT = re.compile(r"^[ \t]*+<!--.*?(?:-->|\Z)", re.DOTALL | re.MULTILINE)
# Not a form left unfilled, such as "pass or fail", "pass/fail" or "[ ] pass".
_VERDICT = re.compile(r"(?:[^\w\[]|_)*+(pass|fail)(?:ed)?(?![^\W_]|[\s*_`]*+(?:[/|]|or\b))", re.IGNORECASE)


class ArtifactContent(NamedTuple):
    faults: list[str]
    verdict: str = ""  # pass or fail, if the last section Verdict begins with one


def written(path: Path) -> int | None:
    """When it last was, in nanoseconds."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def read(path: Path, required: Iterable[str]) -> ArtifactContent:
    try:
        text = codec.read(path).decode("utf-8-sig")
    except FileNotFoundError:
        return ArtifactContent([f"{path} is missing"])
    except UnicodeError:
        return ArtifactContent([f"{path} is not UTF-8 text"])
    except (OSError, ValueError) as error:
        return ArtifactContent([f"{path} cannot be read: {getattr(error, 'strerror', error)}"])
    if not (text := _COMMENT.sub("", text).strip()):
        return ArtifactContent([f"{path} is empty"])
    found, faults = _sections(text), []
    for name in required:
        if _plain(name) not in found:
            faults.append(f'{path} has no section "{name}"')
        elif not found[_plain(name)]:
            faults.append(f'{path} has nothing under "{name}"')
    verdict = _VERDICT.match(" ".join(found.get("verdict", ())))
    return ArtifactContent(faults, verdict[1].lower() if verdict else "")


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
            if title == "verdict" or title not in found:  # a later round's verdict replaces the earlier one
                found[title] = []
        elif line.strip():
            for name in within.values():
                found[name].append(line)
    return found


def _plain(heading: str) -> str:
    return " ".join(heading.casefold().split()).strip("#*_: ")
