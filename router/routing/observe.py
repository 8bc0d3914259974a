"""Folds what an event says of its item into what we knew. A forge does not deliver in order, so the newest wins."""

from collections.abc import Callable

from msgspec.structs import asdict, replace

from registry.refs import Ref
from router.events import Event, Item, Seen, State
from router.routing.linkage import linked_items

FORMER_HEADS = 20
SAME_MOMENT = 5
STATE_AFTER: dict[str, State] = {"closed": "closed", "merged": "merged", "reopened": "open"}


def observe(before: Seen, event: Event, may_link: Callable[[str | None], bool] = lambda _author: True) -> Seen:
    """Return the item as it is after the event. The text of an author who may not link is never parsed."""
    if event.ref != before.ref or not event.item:
        return before
    head, head_at = _newest_head(before, event.item)
    item, state_at = replace(_merge(before.item, event.item), head=head), before.state_at
    if event.kind in STATE_AFTER and not is_outdated(before, event):
        item, state_at = replace(item, state=STATE_AFTER[event.kind]), _changed_at(before, event)
    elif event.kind in STATE_AFTER or (state_at and event.item.updated_at <= state_at):
        item = replace(item, state=before.item.state)
    linkage = before.linkage if _wording(item) == _wording(before.item) else ()
    if not linkage and may_link(item.author):  # also for the same text, whose author may have been allowed since
        linkage = linkage_of(before.ref, item)
    labels = event.item.labels if event.kind in ("opened", "labeled") else None
    assignees = event.item.assignees if event.kind in ("opened", "assigned") else None
    has_role = before.author_has_role if event.admitted is None else (item.author or "").lower() in event.admitted
    return replace(
        before,
        assignees=before.assignees if assignees is None else assignees,
        author_has_role=has_role,
        item=item,
        state_at=state_at,
        head_at=head_at,
        labels=before.labels if labels is None else labels,
        pushed=before.pushed or event.kind == "pushed",
        former_heads=_former_heads(before, item),
        linkage=linkage,
        unlinked=tuple(ref for ref in before.unlinked if ref in linkage),
    )


def is_outdated(before: Seen, change: Event) -> bool:
    """Return True if a later close, merge or reopening has been applied already."""
    undoes_merge = before.item.state == "merged" and change.kind != "merged"
    return undoes_merge or 0 < change.at < before.state_at


def is_repeated(before: Seen, change: Event) -> bool:
    """Return True if this change was applied already. A webhook and a poll may give it slightly different times."""
    applied = before.state_at > 0 and before.item.state == STATE_AFTER[change.kind]
    return applied and abs(change.at - before.state_at) <= SAME_MOMENT


def linkage_of(ref: Ref, item: Item) -> tuple[Ref, ...]:
    if not item.pull:
        return ()
    named = (*linked_items(ref, item.title or "", item.body or "", item.branch or ""), *(item.closes or ()))
    return tuple(dict.fromkeys(other for other in named if other != ref))


def _changed_at(before: Seen, change: Event) -> float:
    """Return the time of a change of state. A reopening of an open item has overtaken its close, and wins a tie."""
    overtook = change.kind == "reopened" and before.item.state == "open"
    return change.at + 0.5 if overtook and change.at else change.at


def _newest_head(before: Seen, told: Item) -> tuple[str | None, float]:
    """Return the head commit and its own time, since a comment names no head and may overtake a push."""
    if not told.head or 0 < told.updated_at < before.head_at:
        return before.item.head, before.head_at
    return told.head, max(told.updated_at, before.head_at)


def _former_heads(before: Seen, item: Item) -> tuple[str, ...]:
    heads = (*before.former_heads, before.item.head)
    return tuple(head for head in heads if head and head != item.head)[-FORMER_HEADS:]


def _wording(item: Item) -> tuple[object, ...]:
    return (item.pull, item.title, item.body, item.branch, item.closes)


def _merge(known: Item, told: Item) -> Item:
    older, newer = (told, known) if 0 < told.updated_at < known.updated_at else (known, told)
    said = {name: value for name, value in asdict(newer).items() if value is not None}
    if newer.closes is None and (newer.title, newer.body) != (older.title, older.body):
        said["closes"] = None  # the forge's list was drawn from the text as it was
    said |= {"pull": known.pull or told.pull, "updated_at": max(known.updated_at, told.updated_at)}
    return replace(older, **said)
