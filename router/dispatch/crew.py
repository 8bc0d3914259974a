"""Puts together the parts that deliver to agents and look after them."""

from typing import NamedTuple

from registry import Store
from router.agents.instructions import Instructions
from router.agents.launcher import Capacity, Launcher
from router.agents.panes import Panes
from router.agents.readiness import Readiness
from router.agents.state import Agents
from router.agents.supervisor import Supervisor
from router.agents.workspaces import Workspaces, WorktreeCleanup
from router.config import Config
from router.outbound.notices import Notices
from router.storage import Inbox
from router.tmux import TmuxServer
from router.transports.paste import Sender


class Crew(NamedTuple):
    sender: Sender
    supervisor: Supervisor


def assemble(
    config: Config,
    inbox: Inbox,
    store: Store,
    tmux: TmuxServer,
    agents: Agents,
    capacity: Capacity,
    notices: Notices,
) -> Crew:
    queue, runs = inbox.deliveries, capacity.runs
    workspaces, readiness = Workspaces(config, inbox, tmux, runs), Readiness(tmux, runs, notices)
    launcher, panes = Launcher(queue, store, tmux, runs, workspaces, capacity), Panes(store, tmux)
    sender = Sender(queue, tmux, runs, agents, panes, launcher, readiness, Instructions(inbox, runs), notices)
    cleanup = WorktreeCleanup(inbox, store, workspaces, notices)
    return Crew(sender, Supervisor(inbox, store, tmux, runs, agents, readiness, cleanup, notices))
