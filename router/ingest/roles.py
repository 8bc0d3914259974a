"""Caches people's roles in a repository, and says whose roles an event depends on."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import get_args
from weakref import WeakValueDictionary

from msgspec import Struct

from registry import Repo
from router import clock
from router.events import WORDS, Event, Role, Seen
from router.forges import ForgeError
from router.ingest.subscriptions import Subscriptions
from router.routing.commands import commands_in
from router.routing.observe import observe
from router.routing.plans import RoutingContext
from router.routing.starting import asks_for_agent, words_ask_for_agent
from router.storage import Database, KVTable

log = logging.getLogger(__name__)

CACHED_FOR = 300.0  # seconds, and so the longest that a role counts after it was taken away
RETRY_AFTER = 10.0
_KEPT_FOR = 3600.0
_RANKS = get_args(Role)


class RoleAnswer(Struct, frozen=True, omit_defaults=True):
    """A login's role, or why it could not be looked up."""

    role: Role = "none"
    fault: str = ""
    at: float = 0

    @property
    def expires(self) -> float:
        return self.at + (RETRY_AFTER if self.fault else CACHED_FOR)

    def is_stale(self) -> bool:
        return not self.at <= clock.now() < self.expires

    def reaches(self, least: Role | None) -> bool:
        return least is not None and _RANKS.index(self.role) >= _RANKS.index(least)


class Roles:
    """The cache. It lies in the inbox, since each `router poll` is a new process."""

    def __init__(self, db: Database) -> None:
        self._answers = KVTable(db, "roles", RoleAnswer)
        self._lock = threading.Lock()
        self._asking: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._pruned_at = 0.0

    def last(self, repo: Repo, login: str) -> RoleAnswer:
        """Return the last answer, which may be stale. It makes no request."""
        return self._answers.get(f"{repo.key} {login}") or RoleAnswer()

    def fetch(self, repo: Repo, login: str, ask: Callable[[str], Role]) -> RoleAnswer:
        """Return the cached answer, or else ask. Threads that want the same role share one request."""
        key = f"{repo.key} {login}"
        with self._lock:
            turn = self._asking.setdefault(key, threading.Semaphore())
        with turn:
            if (answer := self.last(repo, login)).is_stale():
                answer = _answer(ask, login)
                self._answers.put(key, answer)
                self._prune()
        return answer

    def _prune(self) -> None:
        if (now := clock.now()) - self._pruned_at > _KEPT_FOR:
            self._pruned_at = now
            for key, answer in self._answers.items():
                if now - answer.at > _KEPT_FOR:
                    self._answers.delete(key)


def _answer(ask: Callable[[str], Role], login: str) -> RoleAnswer:
    try:
        return RoleAnswer(role=ask(login), at=clock.now())
    except Exception as error:  # a bug of ours, too, admits nobody and is not tried again at once
        if not isinstance(error, ForgeError):
            log.exception("the look-up of the role of %s failed", login)
        return RoleAnswer(fault=str(error) or repr(error), at=clock.now())


def logins_to_look_up(event: Event, before: Seen, subscriptions: Subscriptions) -> dict[str, bool]:
    """Return the logins whose roles matter to an event, each with True if it cannot be routed without that role."""
    policy = subscriptions.policy
    seen = observe(before, event, policy.may_link)
    strangers = [login.lower() for login in policy.strangers(event)]
    if not policy.allow_role:  # only to tell the owner of a collaborator whose review is dropped
        unknown = strangers and not event.collaborator and subscriptions.is_owned(seen.ref, event.item)
        return dict.fromkeys(strangers if unknown else (), False)
    hopeful = subscriptions.under(replace(policy, has_role=lambda _login: True))
    owned = hopeful.is_owned(seen.ref, event.item)
    logins = dict.fromkeys(
        strangers if _depends_on_actor(RoutingContext(event, policy, before, seen), owned) else (), True
    )
    author = (seen.item.author or "").lower()
    if seen.item.pull and author and not policy.may_link(author) and event.kind not in ("closed", "merged", "ignored"):
        is_heard_anyway = event.kind in WORDS and subscriptions.is_owned(seen.ref, event.item)
        logins[author] = logins.get(author) or (owned and not is_heard_anyway)
    return logins


def _depends_on_actor(context: RoutingContext, owned: bool) -> bool:
    event, pull = context.event, context.seen.item.pull
    if event.kind in WORDS:  # a later look-up may yet find a pull request's owner
        return owned or pull or bool(commands_in(event.text)) or words_ask_for_agent(event, context.policy)
    if event.kind in ("opened", "labeled", "assigned"):
        return asks_for_agent(context) or (owned and event.kind == "labeled")
    return event.kind == "edited" and owned and not pull
