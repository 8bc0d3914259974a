"""Puts together the parts that deliver to agents and look after them."""

from typing import NamedTuple

from registry import Store
from router.config import Config
from router.dispatch.delivery.instructions import Instructions
from router.dispatch.delivery.listening import Listening
from router.dispatch.delivery.panes import Panes
from router.dispatch.delivery.sender import Sender
from router.dispatch.lifecycle.agents import Agents
from router.dispatch.lifecycle.capacity import Capacity
from router.dispatch.lifecycle.folders import Folders
from router.dispatch.lifecycle.keeper import Keeper
from router.dispatch.lifecycle.launcher import Launcher
from router.dispatch.lifecycle.leftovers import Leftovers
from router.dispatch.notices import Notices
from router.inbox import Inbox
from router.terminal import Terminal


class Crew(NamedTuple):
    sender: Sender
    keeper: Keeper


def assemble(
    config: Config, inbox: Inbox, store: Store, terminal: Terminal, agents: Agents, capacity: Capacity, notices: Notices
) -> Crew:
    queue, runs = inbox.deliveries, capacity.runs
    folders, listening = Folders(config, inbox, terminal, runs), Listening(terminal, runs, notices)
    launcher, panes = Launcher(queue, store, terminal, runs, folders, capacity), Panes(store, terminal)
    sender = Sender(queue, terminal, runs, agents, panes, launcher, listening, Instructions(inbox, runs), notices)
    leftovers = Leftovers(inbox, store, folders, notices)
    return Crew(sender, Keeper(inbox, store, terminal, runs, agents, listening, leftovers, notices))
