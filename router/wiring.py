"""Builds a seat's parts, each when it is first needed: a command pays only for what it uses."""

from __future__ import annotations

import time
from functools import cached_property
from typing import TYPE_CHECKING

from registry import Store
from router.config.extras import how_to_add
from router.errors import ConfigError
from router.home import Home

if TYPE_CHECKING:
    from router.config import Config
    from router.dispatch.crew import Crew
    from router.dispatch.engine import Chore, Dispatcher
    from router.dispatch.lifecycle.agents import Agents
    from router.dispatch.lifecycle.capacity import Capacity
    from router.dispatch.lifecycle.runs import Runs
    from router.dispatch.loops import Loops
    from router.dispatch.notices import Notices
    from router.dispatch.planning.intake import Intake
    from router.dispatch.planning.outbox import Outbox
    from router.dispatch.planning.situations import Situations
    from router.harnesses import Harnesses
    from router.inbox import Inbox
    from router.ingest.enrich import Enricher
    from router.ingest.lookups import Lookups
    from router.ingest.poller import Poller
    from router.seats.cluster import Cluster
    from router.terminal import Terminal


class Seat:
    def __init__(self, home: Home, serving: bool = False) -> None:
        self.home = home
        self.serving = serving  # this process is `router serve`
        self.store = Store(home.sessions)

    def reloaded(self) -> Seat:
        """This seat under the config as it is now. Raises ConfigError for a bad one."""
        seat = Seat(self.home, self.serving)
        seat.store, seat.inbox = self.store, self.inbox
        seat.check_config()
        _require_still_heard(self.config, seat.config)
        return seat

    def check_config(self) -> None:
        _ = self.config, self.harnesses, self.loops

    def close(self) -> None:
        self.leave_cluster()
        if "terminal" in vars(self):
            self.terminal.close()
        if "enricher" in vars(self):
            self.enricher.close()
        if "lookups" in vars(self):
            self.lookups.close()
        if "inbox" in vars(self):
            self.inbox.db.close()

    def leave_cluster(self) -> None:
        if cluster := vars(self).get("cluster"):
            cluster.close()

    @cached_property
    def config(self) -> Config:
        from router.config import load

        return load(self.home.config_file)

    @cached_property
    def inbox(self) -> Inbox:
        from router.inbox import Inbox

        return Inbox(self.home.inbox)

    @cached_property
    def harnesses(self) -> Harnesses:
        from router.harnesses import Harnesses

        return Harnesses(self.config)

    @cached_property
    def terminal(self) -> Terminal:
        from router.terminal import Terminal

        hidden = self.config.secret_variables() | self.harnesses.hidden_variables()
        return Terminal(self.config.tmux.socket, hidden, keep_client=self.serving)

    @cached_property
    def outbox(self) -> Outbox:
        from router.dispatch.planning.outbox import Outbox

        return Outbox(self.inbox, self.store)

    @cached_property
    def situations(self) -> Situations:
        from router.dispatch.planning.situations import Situations

        return Situations(self.config, self.inbox, self.store, self.outbox, self.harnesses)

    @cached_property
    def notices(self) -> Notices:
        from router.dispatch.notices import Notices

        return Notices(self.config, self.inbox, self.store)

    @cached_property
    def loops(self) -> Loops | None:
        if not any(entry.loop for entry in self.config.repos):
            return None
        from router.dispatch.loops import Loops

        return Loops(self.home, self.config, self.inbox, self.store, self.notices)

    @cached_property
    def intake(self) -> Intake:
        from router.dispatch.planning.intake import Intake

        follower = None
        if self.loops:
            from router.dispatch.loop_follower import LoopFollower

            follower = LoopFollower(self.loops, self.inbox, self.store, self.outbox)
        claims = self.cluster.holdings if self.cluster else None
        return Intake(self.inbox, self.outbox, self.situations, self.enricher, follower, claims)

    @cached_property
    def cluster(self) -> Cluster | None:
        if not (settings := self.config.cluster):
            return None
        try:
            from router.seats.cluster import Cluster
        except ModuleNotFoundError:
            raise ConfigError(f"[cluster] needs the cluster extra: {how_to_add('cluster')}") from None

        return Cluster(settings, self.config, self.inbox, self.store, self._has_room, self.notices.tell)

    @cached_property
    def lookups(self) -> Lookups:
        from router.ingest.lookups import Lookups

        return Lookups(self.config, self.inbox.db)

    @cached_property
    def enricher(self) -> Enricher:
        from router.ingest.enrich import Enricher

        return Enricher(self.config, self.inbox, self.store, self.lookups)

    @cached_property
    def poller(self) -> Poller:
        from router.ingest.poller import Poller

        return Poller(self.home.poll_lock, self.config, self.inbox, self.store)

    @cached_property
    def runs(self) -> Runs:
        from router.dispatch.lifecycle.runs import Runs

        return Runs(self.home, self.inbox)

    @cached_property
    def agents(self) -> Agents:
        from router.dispatch.lifecycle.agents import Agents

        return Agents(self.terminal, self.harnesses, self.runs)

    @cached_property
    def capacity(self) -> Capacity:
        from router.dispatch.lifecycle.capacity import Capacity

        return Capacity(self.config.routing.max_agents, self.inbox.deliveries, self.terminal, self.runs)

    @cached_property
    def crew(self) -> Crew:
        from router.dispatch.crew import assemble

        return assemble(self.config, self.inbox, self.store, self.terminal, self.agents, self.capacity, self.notices)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        from router.dispatch.delivery.courier import Courier
        from router.dispatch.engine import Dispatcher
        from router.dispatch.lifecycle.interrupter import Interrupter

        interrupter = Interrupter(self.inbox, self.store, self.terminal, self.runs, self.agents)
        courier = Courier(self.inbox, self.store, self.outbox, self.crew.sender, interrupter, self.notices)
        return Dispatcher(self.home, self.inbox, self.store, self.intake, courier, self._chores())

    def _has_room(self) -> bool:
        return self.capacity.has_room()

    def _chores(self) -> list[Chore]:
        from router.dispatch.engine import Chore

        every = self.config.polling.every if self.serving else 0
        polling = [Chore(every, self.poller.start)] if every else []
        return [Chore(2, self.crew.keeper.sweep), Chore(2, self._notify), Chore(3600, self._prune), *polling]

    def _notify(self) -> None:
        self.notices.watch_queues()
        self.notices.send()

    def _prune(self) -> None:
        before = time.time() - self.config.retention.days * 86400
        self.inbox.journal.prune(before)
        self.notices.prune(before)


def _require_still_heard(old: Config, new: Config) -> None:
    """A forge does not send a refused webhook again, so a slip that would refuse them all is a bad config."""
    if old.forges and not new.forges:
        raise ConfigError("the file is gone or names no forge; if that is meant, restart")
    for name, forge in new.forges.items():
        was = old.forges.get(name)
        moved = was and (was.secret_env, was.secret_file) != (forge.secret_env, forge.secret_file)
        if moved and not forge.secrets():
            raise ConfigError(f"forges.{name} would have no secret; a new variable takes a restart")
