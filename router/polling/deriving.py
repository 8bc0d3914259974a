"""From what a poll found of an item to the events that its webhooks would have been, in their order."""

from collections.abc import Iterator

from msgspec.structs import replace

from router.events import Event, Item, text_digest
from router.forges.building import Topic
from router.polling.readers.contract import Changed

_SAME_MOMENT = 2  # an item's time and its history's are written one after the other
_STATE_CHANGES = ("closed", "merged", "reopened")
_RANKS = {"opened": 0, "edited": 2, "labeled": 3, "ci_failed": 5, "conflict": 7}
_REOPENING, _WORDS, _PULL_END, _ISSUE_END = 1, 4, 6, 8


def wording(item: Item) -> str:
    return text_digest(item.title or "", item.body or "")


def item_events(changed: Changed, since: float, last_wording: str | None) -> Iterator[Event]:
    topic, item = changed.topic, changed.topic.item
    if last_wording is None and changed.created_at >= since:
        yield _opening(changed)
    elif last_wording not in (None, wording(item)):
        yield topic.changed("edited", item.author or "")
    for mark in changed.marks:
        if mark.kind == "labeled" and mark.label in (item.labels or ()):
            yield topic.changed("labeled", mark.actor, mark.at, (mark.label,))
    yield from _state_changes(changed)


def snapshot(pull: Topic) -> Event:
    """Brings a pull request's head and linkage up to date. A poll cannot see who pushed."""
    return pull.changed("pushed", "")


def _opening(changed: Changed) -> Event:
    """Its labels count as its author's doing, so it keeps only those that nobody else can have added."""
    item, added = changed.topic.item, {mark.label for mark in changed.marks}
    own = [label for label in item.labels or () if label not in added and item.updated_at == changed.created_at]
    topic = replace(changed.topic, item=replace(item, labels=tuple(own)))
    return topic.changed("opened", item.author or "", changed.created_at)


def _state_changes(changed: Changed) -> Iterator[Event]:
    """The last end has the item's own time, as its webhook has. GitHub marks a merge as a close too."""
    topic, actor = changed.topic, ""
    marks = [mark for mark in changed.marks if mark.kind in _STATE_CHANGES]
    while changed.ended_at and marks and marks[-1].kind != "reopened":
        if marks[-1].at > changed.ended_at + _SAME_MOMENT and topic.item.state != "merged":
            break
        actor = marks.pop().actor or actor
    for mark in marks:
        if not (mark.kind == "closed" and any(other.kind == "merged" and other.at <= mark.at for other in marks)):
            yield topic.changed(mark.kind, mark.actor, mark.at)
    if changed.ended_at:
        yield topic.changed("merged" if topic.item.state == "merged" else "closed", actor, changed.ended_at)


def is_snapshot(event: Event) -> bool:
    return bool(event.item and event.item.pull) and event.kind in ("opened", "edited", "pushed")


def in_order(events: list[Event]) -> list[Event]:
    """By time. Within one second, in the order that lets the most be heard, and else in the order given."""
    reopened = {(e.ref, e.at): e.kind == "reopened" for e in events if e.kind in _STATE_CHANGES}

    def place(event: Event) -> tuple[float, int]:
        if is_snapshot(event) and event.kind != "opened":  # its time is only that of the item's last change
            return (0, 0)
        if event.kind not in _STATE_CHANGES:
            return (event.at, _RANKS.get(event.kind, _WORDS))
        end = _PULL_END if event.item and event.item.pull else _ISSUE_END
        return (event.at, _REOPENING if reopened[event.ref, event.at] else end)

    return sorted(events, key=place)
