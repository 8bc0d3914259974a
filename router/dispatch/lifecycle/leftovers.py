"""The worktrees of conversations that have ended. Each is removed once nothing in it would be lost."""

import time
from contextlib import suppress

from msgspec import Struct

from registry import NoRecord, Ref, Store, StoreError
from router.dispatch.lifecycle.folders import Folders
from router.dispatch.lifecycle.runs import Run
from router.dispatch.notices import Notices
from router.inbox import Inbox, Shelf

LOOK_EVERY = 600.0


class _Left(Struct):
    owner: Ref
    ref: Ref


class Leftovers:
    def __init__(self, inbox: Inbox, store: Store, folders: Folders, notices: Notices) -> None:
        self._left = Shelf(inbox.db, "leftovers", _Left)  # by path
        self._store, self._folders, self._notices = store, folders, notices
        self._fresh: set[str] = set()
        self._due = 0.0

    def add(self, run: Run) -> None:
        if run.checkout:
            self._left.put(run.cwd, _Left(run.owner, run.ref))
            self._fresh.add(run.cwd)

    def sweep(self) -> None:
        """Look at those that were just added, and now and then at all."""
        paths, self._fresh = self._fresh, set()
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + LOOK_EVERY
            paths |= {path for path, _ in self._left.items()}
        for path in paths:
            with suppress(StoreError):  # its record may be mended
                self._look(path)

    def _look(self, path: str) -> None:
        if not (left := self._left.get(path)):
            return
        why = self._folders.release(path)
        noted = self._note_on_record(left, path, why)
        if not why:
            self._left.delete(path)
            self._notices.resolve(f"kept/{path}")
        elif not noted:
            self._notices.tell(f"kept/{path}", None, f"The worktree of {left.ref} is kept, as {why}: {path}")

    def _note_on_record(self, left: _Left, path: str, why: str) -> bool:
        """Says whether there still is one."""
        with suppress(NoRecord), self._store.edit(left.owner) as record:
            if (session := record.session(left.ref)) and session.text("worktree") == path:
                session.put("worktreeKept", why)
                return True
        return False
