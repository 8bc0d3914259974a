"""Takes accepted events in order, has each one planned, and commits the plan."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from registry import Ref, StoreError, Unreadable
from router.dispatch import routing_context
from router.dispatch.outbox import Behind, Outbox
from router.dispatch.routing_context import ContextLoader
from router.errors import StorageError, Wait
from router.events import WORDS, Event, Version
from router.routing import rules, versions
from router.routing.plans import Change, OpenRecord, Plan, RoutingContext
from router.storage import Entry, Inbox, codec

log = logging.getLogger(__name__)

AT_ONCE = 200
SHARE_OF_A_RUSH = 0.05
RETRY_HELD_EVERY = 2.0
PUSH_MAY_LAG = 600  # seconds by which a CI result may overtake the push that it tested


class Enricher(Protocol):
    """Adds what only a forge's API knows to new events. Its requests run on threads of its own."""

    def ready(self, limit: int) -> Iterator[Entry]:
        """Yield the new events that wait neither for a look-up nor for an earlier, related event."""

    def complete(self, event: Event) -> list[Event]:
        """Return the event with what it lacked or, for a hint, the real events in its place."""

    def comments(self, start: Event) -> list[Event]:
        """Return the comments that were fetched for the brief of the agent that this event starts."""

    def is_waiting(self) -> bool: ...

    def close(self) -> None: ...


class Follower(Protocol):
    """Acts on events once they are routed, as the loops do."""

    def note(self, entry: Entry, context: RoutingContext, plan: Plan) -> None:
        """Called within the transaction that commits the plan."""

    def follow(self) -> None:
        """Act on what was noted. Called often, and raises only if the inbox fails."""

    def sweep(self) -> bool:
        """Look for a moment at what was done to the records by hand. Says whether there is more to look at."""


class Claims(Protocol):
    def vet(self, event: Event, plan: Plan) -> None:
        """Strike from the plan what is another seat's to do. Raises Wait while that cannot be known."""


class Planner:
    def __init__(
        self,
        inbox: Inbox,
        outbox: Outbox,
        contexts: ContextLoader,
        enricher: Enricher,
        follower: Follower | None = None,
        claims: Claims | None = None,
    ) -> None:
        self._inbox, self._outbox, self._contexts, self.enricher = inbox, outbox, contexts, enricher
        self._follower, self._claims, self._next_retry = follower, claims, 0.0
        self._awaited: dict[Ref | None, str] = {}  # the records that events are held for, each with the reason

    def run(self, records_changed: bool) -> bool:
        """Plan some events. Says whether there may be more."""
        if records_changed or time.monotonic() >= self._next_retry:
            self._outbox.flush()
            self._awaited.clear()
            for entry in self._inbox.event_log.held():
                if not self._is_still_behind(entry):
                    self._take(entry)
            self._next_retry = time.monotonic() + RETRY_HELD_EVERY
        self._follow()
        sweeping = bool(self._follower and self._follower.sweep())
        took_any = False
        share_ends = time.monotonic() + SHARE_OF_A_RUSH
        for entry in self.enricher.ready(AT_ONCE):
            took_any = True
            self._take(entry)
            self._follow()
            if time.monotonic() > share_ends and self._inbox.rush_left() > 0:
                break
        return took_any or sweeping

    def _is_still_behind(self, entry: Entry) -> bool:
        """Return True if an earlier event holds this one back as before. Its body then need not be read."""
        earlier = entry.ref and self._inbox.event_log.held_before(entry.seq, codec.stored_ref(entry.ref))
        return bool(earlier) and earlier == entry.reason

    def _follow(self) -> None:
        if self._follower:
            self._follower.follow()

    def _take(self, entry: Entry) -> None:
        try:
            self._route(entry, entry.event)
        except (Wait, StoreError) as cause:
            if isinstance(cause, Unreadable | Behind):
                self._awaited[cause.ref] = str(cause)
            if (entry.state, entry.reason) != ("held", str(cause)):
                self._inbox.event_log.settle(entry.seq, "held", str(cause))
                log.warning("event %s waits: %s", entry.key, str(cause), extra={"key": entry.key})
        except StorageError:
            raise
        except Exception as error:  # a bug of ours must cost one event, not the queue
            self._inbox.event_log.settle(entry.seq, "dead", f"the router failed on it: {error!r}")
            log.exception("event %s is dead", entry.key, extra={"key": entry.key})

    def _route(self, entry: Entry, event: Event) -> None:
        if event.damaged:
            log.error("event %s is dead: %s", entry.key, event.reason, extra={"key": entry.key})
            return self._inbox.event_log.settle(entry.seq, "dead", event.reason)
        if entry.state == "new" and event.kind != "ignored":
            found = self.enricher.complete(event)
            if [real.key for real in found] != [event.key]:
                return self._replace(entry, found)
            if found[0] != event:
                event = found[0]
                with self._inbox.db.transaction(durable=False):  # a held event is not looked up again
                    self._inbox.event_log.amend(entry.seq, event)
        event = self._follow_renames(entry, event)
        if event.ref and (earlier := self._inbox.event_log.held_before(entry.seq, event.ref)):
            raise Wait(earlier)
        contexts = [] if event.kind in ("ignored", "moved") else self._contexts.of(event)
        return self._commit(entry, event, contexts, [self._plan(context) for context in contexts])

    def _plan(self, context: RoutingContext) -> Plan:
        plan = rules.plan(context)
        for tell in plan.tells:
            if reason := self._awaited.get(tell.owner):  # mended just now: what was held for it goes first
                raise Wait(reason)
        if self._claims:
            self._claims.vet(context.event, plan)
        return plan

    def _replace(self, hint: Entry, real: Sequence[Event]) -> None:
        with self._inbox.db.transaction():
            new = [event.key for event in real if self._inbox.event_log.add(event) is not None]
            keys = ", ".join(event.key for event in real) or "nothing new"
            self._inbox.event_log.settle(hint.seq, "done", f"it names no id, and was looked up as {keys}")
        for key in new:  # now, so that they keep the hint's place in line
            if entry := self._inbox.event_log.get(key):
                self._take(entry)

    def _follow_renames(self, entry: Entry, event: Event) -> Event:
        event = routing_context.under_current_name(self._inbox, event)
        if event.repo_id or event.moved_from:
            with self._inbox.db.transaction(durable=False):
                if move := routing_context.follow_rename(self._inbox, event):
                    self._outbox.add(entry.seq, [move])
            if move:
                self._outbox.flush()
                log.info("%s", move, extra={"key": entry.key})
        return event

    def _commit(self, entry: Entry, event: Event, contexts: Sequence[RoutingContext], plans: Sequence[Plan]) -> None:
        changes: list[Change] = [change for plan in plans for change in plan.changes]
        for context, plan in zip(contexts, plans, strict=True):
            if any(isinstance(change, OpenRecord) for change in plan.changes):
                event = self._with_brief(event, context)
                changes += self._contexts.links_seen(context.ref)
        if event.history and not any(isinstance(change, OpenRecord) for change in changes):
            event = replace(event, history=())  # fetched for a start that did not happen
        if event.check and contexts:
            event = replace(event, ref=contexts[0].ref)
        tells = [tell for plan in plans for tell in plan.tells]
        reason = None if tells else next((plan.reason for plan in plans), _why_nowhere(event))
        awaits = f"{event.repo.key}@{event.check.sha}" if event.check and event.repo and not tells else None
        with self._inbox.db.transaction(durable=bool(changes)):
            for context, plan in zip(contexts, plans, strict=True):
                self._keep(entry, context, plan)
            for tell in tells:
                self._inbox.deliveries.add(entry.seq, *tell)
            if event.deleted and event.ref:
                self._inbox.deliveries.withdraw_comment(event.ref, event.subject, event.reason)
                self._inbox.item_cache.versions.put(event.subject, Version(deleted=True))  # a version may yet come late
            self._outbox.add(entry.seq, changes)
            self._inbox.event_log.amend(entry.seq, event)
            self._inbox.event_log.settle(entry.seq, "done", reason, "\n".join(map(str, changes)), awaits)
        if changes:
            self._outbox.flush()
        outcome = "; ".join([*map(str, changes), reason or f"for {', '.join(str(t.conversation) for t in tells)}"])
        log.info("event %s (%s): %s", event.key, event.kind, outcome, extra={"key": event.key})

    def _keep(self, entry: Entry, context: RoutingContext, plan: Plan) -> None:
        if self._follower:
            self._follower.note(entry, context, plan)
        if plan.seen != context.before:
            self._inbox.item_cache.remember(plan.seen)
        if plan.seen.item.head != context.before.item.head:
            self._inbox.event_log.recall(f"{context.ref.repo.key}@{plan.seen.item.head}", time.time() - PUSH_MAY_LAG)
        if plan.version and (subject := versions.subject_of(context.event)):
            self._inbox.item_cache.versions.put(subject, plan.version)
        if plan.next_event:
            self._inbox.event_log.add(plan.next_event)

    def _with_brief(self, event: Event, context: RoutingContext) -> Event:
        """Fix the item's text as it was vouched for, and the allowed comments so far."""
        said = self.enricher.comments(event)
        latest = {e.subject: e for e in said or self._inbox.event_log.about(context.ref) if e.kind in WORDS}
        history = tuple(e for e in latest.values() if not (context.policy.objection(e) or self._is_deleted(e)))
        return replace(event, item=event.item or context.seen.item, history=history)

    def _is_deleted(self, comment: Event) -> bool:
        version = self._inbox.item_cache.versions.get(comment.subject)
        return bool(version and version.deleted)


def _why_nowhere(event: Event) -> str:
    if event.kind == "moved":
        return f"there is nothing to tell; the records of {event.moved_from} follow it to {event.repo}"
    if event.check:
        return f"no pull request that we have seen has the head {(event.check.sha or event.check.ran_on)[:12]}"
    return event.reason or "it names no item"
