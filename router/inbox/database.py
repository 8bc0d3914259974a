"""One SQLite connection for the whole process, shared under a lock."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from registry.files import locked
from router.errors import StorageError
from router.inbox.schema import MIGRATIONS

T = TypeVar("T")
BUSY_TIMEOUT = 5.0
QUICK = 0.02
_OUR_OWN_MISTAKES = (sqlite3.ProgrammingError, sqlite3.IntegrityError, sqlite3.InterfaceError, sqlite3.DataError)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._durable, self._last_took = True, 0.0
        self.damaged = False  # in some part, though others may still work
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():  # closing a descriptor of an open database would drop this process's locks on it
                path.touch(mode=0o600)
            self._connection = sqlite3.connect(path, BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._fault(error) from error
        self._prepare()

    def execute(self, sql: str, *values: object) -> list[Any]:
        return self._guarded(lambda: self._connection.execute(sql, values).fetchall())

    def execute_for_each(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        """Says how many rows were changed."""
        return self._guarded(lambda: self._connection.executemany(sql, rows).rowcount)

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        """All or nothing; an inner one joins the outer. Skip `durable` only for what would be worked out again."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self._set_durable(durable)
            began = time.monotonic()
            try:
                self.execute("BEGIN IMMEDIATE")
                yield
                self.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")
                self._set_durable(True)
                if durable:
                    self._last_took = time.monotonic() - began

    def is_quick(self) -> bool:
        """Whether a commit should be over at once: the last one was, and no other thread has the connection."""
        if free := self._lock.acquire(blocking=False):
            self._lock.release()
        return free and self._last_took < QUICK

    def outside_version(self) -> int:
        """Moves whenever another process commits."""
        return int(self.execute("PRAGMA data_version")[0][0])

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _guarded(self, work: Callable[[], T]) -> T:
        with self._lock:
            try:
                return work()
            except _OUR_OWN_MISTAKES:
                raise
            except sqlite3.Error as error:
                self.damaged |= type(error) is sqlite3.DatabaseError  # its subclasses leave the file whole
                raise self._fault(error) from error

    def _set_durable(self, durable: bool) -> None:
        if durable != self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable

    def _prepare(self) -> None:
        try:
            self.execute("PRAGMA synchronous = FULL")
            self.execute("PRAGMA foreign_keys = ON")
            if self._version() != len(MIGRATIONS):
                with locked(self.path.with_suffix(".lock")):
                    self._migrate()
        except StorageError:
            self.close()
            raise

    def _migrate(self) -> None:
        if (version := self._version()) > len(MIGRATIONS):
            raise StorageError(f"{self.path} was written by a newer router (format {version}); upgrade this one")
        self.execute("PRAGMA journal_mode = WAL")
        with self.transaction():
            for step in MIGRATIONS[version:]:
                for statement in step.split(";"):
                    self.execute(statement)
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        return int(self.execute("PRAGMA user_version")[0][0])

    def _fault(self, error: Exception) -> StorageError:
        return StorageError(f"the inbox {self.path} cannot be used: {error} (`router doctor` says more)")
