"""The latest messages in a transcript of JSON lines, where each has a `role` and a `content`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TAIL = 4 << 20


class Message(NamedTuple):
    role: str
    text: str


def latest(transcript: Path) -> list[Message]:
    """Those in the file's last `TAIL` bytes, oldest first. Tool calls and their results are left out."""
    try:
        with transcript.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL))
            lines = file.read(TAIL).splitlines()
    except OSError:
        return []
    return [message for line in lines if (message := _message(line)) and message.text.strip()]


def _message(line: bytes) -> Message | None:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"message": {"role": role, "content": content}} | {"payload": {"role": role, "content": content}}:
                return Message(role, _text(content)) if role in ("user", "assistant") else None
    return None


def _text(content: object) -> str:
    match content:
        case str(text) | {"text": str(text)}:
            return text
        case list():
            return "\n".join(filter(None, map(_text, content)))
    return ""
