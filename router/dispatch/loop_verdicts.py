"""Finds an approval, or a request for changes, in an event, with what a gate needs to judge it."""

from router.events import WORDS, Event
from router.inbox.journal import Journal
from router.loops.verdicts import Says, Verdict
from router.routing.commands import commands_in
from router.routing.plans import Situation

CLOCK_SAMPLES = 200
MAX_SKEW = 900  # a webhook that took longer was late, and says nothing of our clock


def verdict_in(case: Situation, received_at: float, journal: Journal) -> Verdict | None:
    event = case.event
    if not (says := _what_it_says(case)):
        return None
    undated = event.hint and case.ref.merge_request  # GitLab's approval hook has only the merge request's last change
    return Verdict(
        says=says,
        by=event.actor,
        event=event.key,
        at=0 if undated else event.at,
        received_at=received_at,
        skew=_skew(event, journal),
        head=event.commit or (event.item and event.item.head) or case.seen.item.head or "",
    )


def _what_it_says(case: Situation) -> Says | None:
    """Only words as they were first posted count: an edit may be anyone's, and of any age."""
    event = case.event
    if event.kind not in WORDS or event.edit or case.version or case.policy.objection(event):
        return None
    if event.verdict == "changes_requested":
        return "changes_requested"
    return "approved" if event.verdict == "approved" or "approve" in commands_in(event.text) else None


def _skew(event: Event, journal: Journal) -> float:
    """A poll reads the forge's clock. Otherwise ours is ahead by no more than its quickest event took to come."""
    if event.polled:
        return event.skew
    delays = []
    for entry in journal.latest(CLOCK_SAMPLES):
        other = entry.event
        if other.forge == event.forge and other.at and other.key != event.key:
            delays.append(other.skew if other.polled else entry.received_at - other.at)
    return max(0, min((delay for delay in delays if delay <= MAX_SKEW), default=0))
