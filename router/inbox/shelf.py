"""A named, typed key-value table within the inbox, so that small state commits together with events."""

from types import UnionType
from typing import Generic, TypeVar

from router.inbox import codec
from router.inbox.database import Database

T = TypeVar("T")
_WITH_PREFIX = "shelf = ?1 AND key >= ?2 AND key < ?2 || char(1114111)"


class Shelf(Generic[T]):
    """Values are stored as JSON. Give a new field a default, so that what was stored before still opens."""

    def __init__(self, db: Database, name: str, shape: type[T] | UnionType) -> None:
        self._db, self._name, self._shape = db, name, shape

    def get(self, key: str) -> T | None:
        rows = self._db.execute("SELECT value FROM shelves WHERE shelf = ? AND key = ?", self._name, key)
        return codec.decode(rows[0][0], self._shape) if rows else None

    def put(self, key: str, value: T) -> None:
        self._db.execute("INSERT OR REPLACE INTO shelves VALUES (?, ?, ?)", self._name, key, codec.encode(value))

    def delete(self, key: str) -> None:
        self._db.execute("DELETE FROM shelves WHERE shelf = ? AND key = ?", self._name, key)

    def clear(self) -> None:
        self._db.execute("DELETE FROM shelves WHERE shelf = ?", self._name)

    def items(self, prefix: str = "") -> list[tuple[str, T]]:
        """In the order of their keys."""
        rows = self._db.execute(f"SELECT key, value FROM shelves WHERE {_WITH_PREFIX} ORDER BY key", self._name, prefix)
        return [(key, codec.decode(value, self._shape)) for key, value in rows]

    def values(self, prefix: str = "") -> list[T]:
        return [value for _, value in self.items(prefix)]

    def rekey(self, old_prefix: str, new_prefix: str) -> None:
        update = f"UPDATE OR IGNORE shelves SET key = ?3 || substr(key, length(?2) + 1) WHERE {_WITH_PREFIX}"
        self._db.execute(update, self._name, old_prefix, new_prefix)
