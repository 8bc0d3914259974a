"""Takes back what was saved when the inbox was removed or replaced under a running router."""

import logging
from pathlib import Path

from router.errors import StorageError
from router.storage.database import Database, rescue_files

log = logging.getLogger(__name__)

_UNKNOWN = "key NOT IN (SELECT key FROM main.events) AND key NOT IN (SELECT key FROM main.pruned)"


def restore(db: Database) -> None:
    """Merge each rescue file into the inbox, and delete it. A file that cannot be merged is kept."""
    for file in rescue_files(db.path):
        try:
            count = _restore(db, file)
        except StorageError as error:
            log.error("cannot take back what %s holds: %s", file, error.__cause__ or error)
        else:
            file.unlink()
            log.info("took back %d events from %s", count, file)


def _restore(db: Database, file: Path) -> int:
    Database(file).close()  # migrates it, if an older router saved it
    db.execute("ATTACH ? AS saved", str(file))
    try:
        with db.transaction():
            return _merge(db)
    finally:
        db.execute("DETACH saved")


def _merge(db: Database) -> int:
    """Copy the missing rows, and return the number of events. They are numbered anew, so they are matched by key."""
    [(last,)] = db.execute("SELECT coalesce(max(seq), 0) FROM main.events")
    columns = ", ".join(_columns(db, "events", "seq"))
    db.execute(f"INSERT INTO main.events ({columns}) SELECT {columns} FROM saved.events WHERE {_UNKNOWN} ORDER BY seq")
    names = _columns(db, "deliveries", "id", "event")
    db.execute(
        f"INSERT INTO main.deliveries (event, {', '.join(names)})"
        f" SELECT ours.seq, {', '.join(f'd.{name}' for name in names)} FROM saved.deliveries d"
        " JOIN saved.events theirs ON theirs.seq = d.event JOIN main.events ours USING (key)"
        " WHERE ours.seq > ? ORDER BY d.id",
        last,
    )
    for table in ("pruned", "shelves"):
        db.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM saved.{table}")
    return int(db.execute("SELECT count(*) FROM main.events WHERE seq > ?", last)[0][0])


def _columns(db: Database, table: str, *without: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", table) if name not in without]
