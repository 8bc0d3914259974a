"""Work-item records on disk. Usable as a library; imports nothing from `router`."""

from registry.errors import NoRecord, StoreError, Unreadable
from registry.records import Record, Session
from registry.refs import Ref, RefError, Repo
from registry.store import Store

__all__ = ["NoRecord", "Record", "Ref", "RefError", "Repo", "Session", "Store", "StoreError", "Unreadable"]
