"""Notices that a repository has a new name, and reads a late event under the old name as one under the new."""

from msgspec.structs import replace

from registry import Repo
from router.events import Event
from router.inbox import Inbox
from router.routing.plans import Move


def under_current_name(inbox: Inbox, event: Event) -> Event:
    """Someone may take a name that was given up, so only what happened before the move is renamed."""
    move = inbox.memory.moves.get(event.repo.key) if event.repo and event.kind != "moved" else None
    if not (move and event.repo) or event.at > move.at:
        return event
    check = event.check and replace(event.check, pulls=tuple(pull.within(move.to) for pull in event.check.pulls))
    subject = event.subject and move.to.key + event.subject.removeprefix(event.repo.key)
    return replace(event, repo=move.to, ref=event.ref and event.ref.within(move.to), subject=subject, check=check)


def notice(inbox: Inbox, event: Event) -> Move | None:
    """Follow a move in the inbox, if the event shows one. The caller holds a transaction, and moves the records."""
    if not event.repo or not (old := event.moved_from or _former_name(inbox, event, event.repo)):
        return None
    inbox.journal.follow_move(old, event.repo)
    inbox.deliveries.follow_move(old, event.repo)
    inbox.memory.follow_move(old, event.repo, event.at)
    return Move(old, event.repo)


def _former_name(inbox: Inbox, event: Event, repo: Repo) -> Repo | None:
    if not event.repo_id:
        return None
    identity = f"{repo.host}/{event.repo_id}"
    if (known := inbox.memory.repos.get(identity)) == repo:
        return None
    inbox.memory.repos.put(identity, repo)
    return known
