"""The commands that look at conversations: the table of `sessions list`, `show` and `attach`."""

import os
from collections.abc import Sequence
from pathlib import Path

from registry import Record, Session
from router.cli.base import command, current_seat, format_option, ref_argument
from router.cli.output import print_json, say, warn
from router.cli.tables import print_table
from router.inbox.deliveries import Backlog
from router.operations import agents, overview
from router.operations.naming import ref_of


@command("show", "router sessions show github:octo/repo#15")
@ref_argument()
@format_option
def show(ref: str, as_json: bool) -> None:
    """Show one record."""
    seat = current_seat()
    record = seat.store.require(ref_of(seat, ref))
    if as_json:
        return print_json(record.data)
    print_standings([record])
    say("")
    for key in ("url", "cwd", "harnessSessionId", "createdAt", "lastEventAt", "closedReason"):
        if value := record.text(key):
            say(f"{key}: {value}")
    return None


@command("attach", "router sessions attach github:octo/repo#15")
@ref_argument()
def attach(ref: str) -> None:
    """Show a record's pane in this terminal."""
    seat = current_seat()
    argv = overview.attach_argv(seat, ref_of(seat, ref))
    os.execv(argv[0], argv)


def print_standings(records: Sequence[Record]) -> None:
    for record in records:
        if count := record.unreadable_entries:
            warn(f"warning: {record.ref} has {count} unreadable or repeated entries in pullRequests, which are kept")
    standings = overview.standings(current_seat(), records)
    headings, rows = ["REF", "STATUS", "HARNESS", "TMUX", "PANE", "STATE", "WAITING"], list(map(_row, standings))
    if any(standing.node for standing in standings):
        headings.insert(-1, "LOOP")
        rows = [[*row[:-1], standing.node, row[-1]] for row, standing in zip(rows, standings, strict=True)]
    print_table(headings, rows)


def _row(standing: overview.Standing) -> list[object]:
    session = standing.session
    name = session.ref if session is standing.record else f"  └ {session.ref}"
    state = "exited" if standing.presence == "gone" else ""
    if standing.pane or (standing.backlog.pending and standing.presence != "unknown"):
        state = agents.condition(current_seat(), standing.record, session, standing.pane).state
    notes = "; ".join(filter(None, [_waiting(standing.backlog), _kept_worktree(session)]))
    return [name, session.status, session.harness, session.target, standing.presence, state, notes]


def _kept_worktree(session: Session) -> str:
    why, path = session.text("worktreeKept"), session.text("worktree")
    return f"worktree kept, as {why}: {path}" if why and Path(path).exists() else ""


def _waiting(backlog: Backlog) -> str:
    counts = [f"{count} {word}" for count, word in ((backlog.pending, "pending"), (backlog.dead, "dead")) if count]
    return ", ".join(counts) + (f": {backlog.reason}" if backlog.reason else "")
