"""`[routing] max_agents`: how many of the agents that we start may run at once. The longest waiting goes first."""

import itertools
from dataclasses import dataclass

from registry import Ref
from router.dispatch.lifecycle.folders import SETTING_UP
from router.dispatch.lifecycle.runs import Runs
from router.errors import Wait
from router.inbox.deliveries import Deliveries
from router.terminal import Terminal

_NO_ROOM = "it waits its turn: routing.max_agents are running"
_IN_LINE = (None, _NO_ROOM, SETTING_UP)  # what waits for any other reason keeps nobody waiting


@dataclass(frozen=True)
class Capacity:
    limit: int | None
    queue: Deliveries
    terminal: Terminal
    runs: Runs

    def has_room(self, ref: Ref | None = None) -> bool:
        """Whether this conversation's agent could start now, or with no `ref`, one that joined the line."""
        if self.limit is None:
            return True
        live = {pane.stamp for pane in self.terminal.panes() if not pane.dead}
        running = {run.ref for stamp, run in self.runs.items() if run.spawned and stamp in live}
        earlier = set(itertools.takewhile(lambda other: other != ref, self.queue.waiting()))
        in_line = {other for other, backlog in self.queue.backlogs().items() if backlog.reason in _IN_LINE}
        return len(running | (earlier & in_line)) < self.limit

    def require_room(self, ref: Ref) -> None:
        if not self.has_room(ref):
            raise Wait(_NO_ROOM)
