"""Checks of what a seat has stored."""

import os
import shlex
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from registry import Store
from router.errors import StorageError
from router.home import Home
from router.operations.doctor.findings import CheckContext, Finding, fault, note, ok
from router.storage import Inbox
from router.storage.database import is_busy, is_damage, rescue_files
from router.storage.kv import damaged_values

FULL_DISK = 1 << 20  # bytes left
_IF_DEAD = "mend that, then `router events retry`; or give up with `router events dismiss KEY`"


def disk(context: CheckContext) -> Iterator[Finding]:
    if not (folder := context.home.state).exists():
        return
    space = os.statvfs(folder)
    free = space.f_bavail * space.f_frsize
    if not os.access(folder, os.W_OK):
        yield fault(f"the state folder {folder} is read-only, so no event can be kept", "make it writable")
    elif free < FULL_DISK or (space.f_files and not space.f_favail):
        yield fault(f"the disk of {folder} is full, so events cannot be kept", "make room; no restart is needed")
    else:
        yield ok(f"{free >> 20:,} MiB free")


def storage(context: CheckContext) -> Iterator[Finding]:
    for file in rescue_files(context.home.inbox):
        yield fault(
            f"the inbox was removed or replaced while the router had it open; what it held is saved in {file}",
            "restart `router serve`, which takes that back; if its log says that it cannot, move the file elsewhere",
        )
    try:
        if context.inbox:
            context.inbox.check()
    except StorageError as error:
        yield inbox_fault(context.home, error)


def records(context: CheckContext) -> Iterator[Finding]:
    listing = Store(context.home.sessions).scan()
    yield ok(f"{len(listing.records)} readable in {context.home.sessions}")
    for error in listing.faults:
        yield fault(str(error), "mend it, or move it out of the folder; its events wait until then")
    for record in listing.records:
        if count := record.unreadable_entries:
            causes = "".join(f"; for {pull}, {cause}" for pull, cause in record.entry_faults().items())
            found = f"{record.ref}: unusable entries in pullRequests: {count}{causes}"
            yield fault(found, f"mend or remove them in its file, in {context.home.sessions}")
    for ref, count in Counter(record.ref for record in listing.records).items():
        if count > 1:
            yield fault(f"{count} files are records of {ref}, and only one is used", "move the others out")


def modes(context: CheckContext) -> Iterator[Finding]:
    home, forges = context.home, context.config.forges.values()
    secret = {
        home.inbox,
        *(file for forge in forges for file in (forge.secret_file, forge.token_file, forge.app_key_file) if file),
    }
    paths = {home.config_file.parent, home.config_file, home.state, home.sessions, *secret}
    findings = [finding for path in sorted(paths) if path.exists() and (finding := _exposure(path, path in secret))]
    yield from findings or [ok("other users can read nothing")]


def deliveries(context: CheckContext) -> Iterator[Finding]:
    if not (inbox := context.inbox):
        return
    findings = []
    for ref, backlog in inbox.deliveries.backlogs().items():
        explain = f"`router explain {shlex.quote(str(ref))}` says why"
        if backlog.dead:
            findings.append(fault(f"{ref}: {backlog.dead} dead", f"{explain}; {_IF_DEAD}"))
        if backlog.pending:
            findings.append(note(f"{ref}: {backlog.pending} waiting: {backlog.reason or 'not tried yet'}"))
    for reason, count in Counter(entry.reason for entry in inbox.event_log.held()).items():
        findings.append(note(f"{count} not routed yet: {reason}"))
    for reason, count in Counter(entry.reason for entry in inbox.event_log.dead()).items():
        findings.append(fault(f"{count} could not be routed: {reason}", _IF_DEAD))
    findings += [note(f"the value {name} was damaged, and is set aside") for name in damaged_values(inbox.db)]
    yield from findings or [ok("none is waiting or dead")]


def inbox_damage(home: Home, inbox: Inbox) -> Finding | None:
    try:
        [(verdict,)] = inbox.db.execute("PRAGMA quick_check(1)")
    except StorageError as error:
        return inbox_fault(home, error)
    return None if verdict == "ok" else _damaged(home, verdict)


def inbox_fault(home: Home, error: Exception) -> Finding:
    cause = error.__cause__ or error
    if is_damage(cause):
        return _damaged(home, str(cause))
    if is_busy(cause):
        return fault(f"another program keeps {home.inbox} locked", "end that program, or its transaction")
    fix = "keep the file; see that it is yours, that its disk has room, and that no newer router wrote it"
    return fault(f"{home.inbox} cannot be used: {cause}", fix)


def _damaged(home: Home, cause: str) -> Finding:
    return fault(
        f"{home.inbox} is damaged, and is left as it is: {cause}",
        f"stop the router, move {home.inbox.name}* to another folder and keep them, then start it again. The records"
        " are not affected, but the new inbox does not know what was waiting, and the first poll tells a record again"
        " what happened since it was registered, but for each conversation's last 50 events",
    )


def _exposure(path: Path, secret: bool) -> Finding | None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if not mode & 0o077:
        return None
    say = fault if secret or mode & stat.S_IWOTH else note
    fix = f"chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}"
    return say(f"{path} is open to other users (mode {mode:o})", fix)
