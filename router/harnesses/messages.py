"""The latest messages in a transcript of JSON lines, where each has a `role` and a `content`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TAIL = 4 << 20


class Message(NamedTuple):
    role: str
    text: str


def latest(transcript: Path) -> list[Message]:
    """Return the messages in the file's last `TAIL` bytes, oldest first, without tool calls and their results."""
    return [message for line in _tail(transcript) if (message := _message(line)) and message.text.strip()]


def last_entries(transcript: Path) -> Iterator[object]:
    """Yield the entries in the file's last `TAIL` bytes, newest first."""
    for line in reversed(_tail(transcript)):
        with suppress(ValueError, RecursionError):
            yield json.loads(line)


def has_line(transcript: Path, ending: str) -> bool:
    """Return True if a line of one of the user's messages, anywhere in the file, has this ending, but for `|` marks."""
    with transcript.open("rb") as file:
        found = filter(None, (_message(line) for line in file if ending.encode() in line))
        return any(role == "user" and re.search(rf"(?m){re.escape(ending)}[ |]*$", text) for role, text in found)


def _tail(transcript: Path) -> list[bytes]:
    try:
        with transcript.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL))
            return file.read(TAIL).splitlines()
    except OSError:
        return []


def _message(line: bytes) -> Message | None:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"type": "api-request-blob"}:  # Claude Code's copy of a message, as it was sent to the model
                return None
            case {"message": {"role": role, "content": content}} | {"payload": {"role": role, "content": content}}:
                return Message(role, _text(content)) if role in ("user", "assistant") else None
            case {"attachment": {"type": "queued_command", "prompt": content}}:  # it joined a running turn
                return Message("user", _text(content))
    return None


def _text(content: object) -> str:
    match content:
        case str(text) | {"text": str(text)}:
            return text
        case list():
            return "\n".join(filter(None, map(_text, content)))
    return ""
