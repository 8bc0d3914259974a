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
    keeper: Supervisor


def assemble(
    config: Config,
    inbox: Inbox,
    store: Store,
    terminal: TmuxServer,
    agents: Agents,
    capacity: Capacity,
    notices: Notices,
) -> Crew:
    queue, runs = inbox.deliveries, capacity.runs
    folders, listening = Workspaces(config, inbox, terminal, runs), Readiness(terminal, runs, notices)
    launcher, panes = Launcher(queue, store, terminal, runs, folders, capacity), Panes(store, terminal)
    sender = Sender(queue, terminal, runs, agents, panes, launcher, listening, Instructions(inbox, runs), notices)
    leftovers = WorktreeCleanup(inbox, store, folders, notices)
    return Crew(sender, Supervisor(inbox, store, terminal, runs, agents, listening, leftovers, notices))
