"""The seats of a cluster: their facts, the conversations that each holds, and calls to them."""

import platform
from typing import Any

from msgspec import Struct, convert

from registry import Ref, Session
from registry.records import timestamp
from router.app import App
from router.config import Config
from router.errors import RouterError
from router.tmux import TmuxError

VERB = "errand"  # the name under which seats send each other a `RemoteCommand`
TIMEOUT = 30.0

Facts = dict[str, Any]


class HeldConversation(Struct, frozen=True):
    """Which seat, and which run of a harness, holds a live conversation."""

    thread: str  # the conversation's ref
    instance: str  # the seat
    holder_run: str  # the harness's session id or, where we do not know that, the pane's stamp
    harness: str
    at: str


def own_name(config: Config) -> str:
    return config.cluster.seat if config.cluster else platform.node()


def own_facts(app: App) -> Facts:
    try:
        agents = sum(bool(pane.stamp) and not pane.dead for pane in app.tmux.panes())
    except TmuxError:  # the heartbeat must go on
        agents = None
    return {
        "name": own_name(app.config),
        "os": platform.system().lower(),
        "arch": platform.machine(),
        "harnesses": app.harnesses.names(),
        "load": {"agents": agents, "max_agents": app.config.routing.max_agents},
        "labels": [*app.config.cluster.labels] if app.config.cluster else [],
        "addresses": [str(app.config.server.listen)],
    }


def facts(app: App) -> list[Facts]:
    """Return the facts of every seat, this one first. In a cluster, each has `heartbeat` and `online`."""
    if not app.cluster:
        return [own_facts(app)]
    heartbeats = app.cluster.seats()
    known = {
        heartbeat.name: heartbeat.facts | {"heartbeat": timestamp(heartbeat.at), "online": heartbeat.online}
        for heartbeat in heartbeats
    }
    own = known.pop(own_name(app.config), {"heartbeat": None, "online": False})
    return [own | own_facts(app), *known.values()]


def ask(app: App, name: str, request: bytes) -> bytes:
    """Have the named seat run `remote.answer` on the request, and return its reply."""
    if not app.cluster:
        raise RouterError(f"there is no seat called {name!r}; `list_seats` shows those there are")
    return app.cluster.ask(name.lower(), VERB, request, TIMEOUT)


def held_conversations(app: App) -> list[HeldConversation]:
    """Return the live conversations of all seats, oldest first."""
    elsewhere = convert(app.cluster.conversations(), list[HeldConversation]) if app.cluster else []
    return sorted([*(held for _, held in held_here(app)), *elsewhere], key=lambda held: (held.at, held.thread))


def held_here(app: App) -> list[tuple[Ref, HeldConversation]]:
    """Return this seat's live conversations, each with the ref of its record."""
    return [
        (record.ref, _held(app, session, session.harness or record.harness))
        for record in app.store.scan().records
        for session in (record, *record.endpoints)
        if session.live and session.target and not record.stopped
    ]


def _held(app: App, session: Session, harness: str) -> HeldConversation:
    stamp = session.binding.stamp if session.binding else ""
    run = app.runs.get(stamp) if stamp else None
    since = timestamp(run.launched_at) if run and run.launched_at else session.created_at
    return HeldConversation(
        str(session.ref), own_name(app.config), session.session_id or stamp or session.target, harness, since
    )
