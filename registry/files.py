"""File locks, and atomic, durable replacement of a file."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from registry.errors import StoreError

LOCK_TIMEOUT = 10.0


@contextmanager
def locked(lock_file: Path, timeout: float = LOCK_TIMEOUT) -> Iterator[None]:
    with try_lock(lock_file, timeout) as taken:
        if not taken:
            raise StoreError(f"another process has held {lock_file} for over {timeout:g} s")
        yield


@contextmanager
def try_lock(lock_file: Path, timeout: float = 0) -> Iterator[bool]:
    """Try to take the lock for up to `timeout` seconds, and yield True if it was taken."""
    import filelock  # slow to import, and readers do without it

    lock = filelock.FileLock(lock_file, mode=0o600, fallback_to_soft=False, preserve_lock_file=True)
    with suppress(filelock.Timeout):
        lock.acquire(timeout=timeout, poll_interval=0.005)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def replace(
    path: Path, content: bytes, scratch: Path | None = None, around: AbstractContextManager[None] | None = None
) -> None:
    """Write `content` in the folder `scratch`, then rename it to `path` within `around`. The caller holds the lock."""
    temporary = (scratch or path.parent) / f".{path.name}.tmp"
    with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    with around or nullcontext():
        temporary.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
