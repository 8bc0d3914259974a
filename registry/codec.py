"""Reads, decodes and encodes a record's file, and chooses its name."""

import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from registry.records import Record
from registry.refs import Ref, RefError

MAX_BYTES = 8 << 20
_REF_FIELD = re.compile(rb'"ref"\s*:\s*"([^"]{1,500})"')


def read(path: str | Path) -> bytes:
    """Return the file's bytes. It is opened without blocking, so that a named pipe cannot hang the reader."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError(f"it is not a plain file of at most {MAX_BYTES >> 20} MiB")
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def decode(raw: bytes) -> Record:
    """Parse a record. Raise ValueError, with the cause, if the bytes are not one."""
    try:
        return Record(json.loads(raw))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(record: Record) -> bytes:
    return json.dumps(record.data, indent=2).encode() + b"\n"


def salvage_refs(raw: bytes) -> list[Ref]:
    """Return the refs that can still be read in a broken file, in order: its own, then those of its pull requests."""
    refs = []
    for found in _REF_FIELD.findall(raw):
        with suppress(RefError):
            refs.append(Ref.parse(found.decode(errors="replace")))
    return refs


def file_names(ref: Ref) -> tuple[str, str]:
    """Return the usual name of a ref's file, and a second for when two refs (`a-b/c`, `a/b-c`) share the first."""
    stem = re.sub(r"[^a-z0-9._-]", "-", ref.key.replace("!", "-mr-"))[-200:].lstrip(".")
    return f"{stem}.json", f"{stem}-{crc32(ref.key.encode()):08x}.json"


def is_record_name(name: str) -> bool:
    return name.lower().endswith(".json") and not name.startswith(".")
