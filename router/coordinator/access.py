"""The verbs of `operations.sessions` that an agent may run too, each behind a check of who is calling.

A person may change any record. An agent may change its own and its descendants', and needs no approval for it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from registry import Record, Ref
from router.app import App
from router.coordinator.spawn import require_room, spawn_lock
from router.coordinator.tree import SessionTree
from router.operations import callers, sessions
from router.operations.naming import ref_of


def register(app: App, named: str, target: str | None, harness: str, cwd: Path | None) -> Record:
    """Adopt a pane for a work item. Any agent may do so for an item that has no open record."""
    ref = ref_of(app, named)
    if (known := app.store.get(ref)) and known.live:
        _permitted_ref(app, named)
    with _room_to_reopen(app, ref):
        return sessions.register(app, ref, target, harness, cwd)


def link(app: App, named: str, pr: str) -> tuple[Ref, Ref]:
    """Add a pull request to a record, and return the refs of both."""
    owner = _permitted_ref(app, named)
    return owner, sessions.link(app, owner, ref_of(app, pr)).ref


def unlink(app: App, named: str, pr: str) -> tuple[Ref, Ref]:
    """Take a pull request off a record, and return the refs of both."""
    owner, pull = _permitted_ref(app, named), ref_of(app, pr)
    sessions.unlink(app, owner, pull)
    return owner, pull


def pause(app: App, named: str) -> Ref:
    ref = _permitted_ref(app, named)
    sessions.pause(app, ref)
    return ref


def resume(app: App, named: str) -> Ref:
    ref = _permitted_ref(app, named)
    with _room_to_reopen(app, ref):
        sessions.resume(app, ref)
    return ref


def _permitted_ref(app: App, named: str) -> Ref:
    """Return the ref that was named, or raise RouterError if the caller may not change its record."""
    ref, caller = ref_of(app, named), callers.who(app)
    if caller and ref not in caller.records:
        callers.refuse_tester(caller)
        SessionTree(app.store, app.inbox).require_descendant(caller, ref)
    return ref


@contextmanager
def _room_to_reopen(app: App, ref: Ref) -> Iterator[None]:
    """Check the caps if an agent reopens a closed child, which counts against them like a new one."""
    record = app.store.get(ref)
    if not (record and record.parent and not record.live and callers.who(app)):
        yield
        return
    with spawn_lock(app.home):
        require_room(app, record.parent, 1)
        yield
