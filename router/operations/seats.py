"""The seats of a cluster: their facts, the conversations that each holds, and calls to them."""

import platform

from msgspec import Struct, convert

from registry import Ref, Session
from registry.records import timestamp
from router.app import App
from router.coordinator.verbs import Answer
from router.errors import RouterError
from router.tmux import TmuxError

# The seats that work can be given to, and the way to them.

VERB = "errand"
TIMEOUT = 30.0


def own_name(app: App) -> str:
    return app.config.cluster.seat if app.config.cluster else platform.node()


def own_facts(app: App) -> Answer:
    try:
        agents = sum(bool(pane.stamp) and not pane.dead for pane in app.tmux.panes())
    except TmuxError:  # the heartbeat must go on
        agents = None
    return {
        "name": own_name(app),
        "os": platform.system().lower(),
        "arch": platform.machine(),
        "harnesses": app.harnesses.names(),
        "load": {"agents": agents, "max_agents": app.config.routing.max_agents},
        "labels": [*app.config.cluster.labels] if app.config.cluster else [],
        "addresses": [str(app.config.server.listen)],
    }


def facts(app: App) -> list[Answer]:
    """Of every seat, this one too. In a cluster, each has `heartbeat` and `online`."""
    if not app.cluster:
        return [own_facts(app)]
    heartbeats = app.cluster.seats()
    known = {
        heartbeat.name: heartbeat.facts | {"heartbeat": timestamp(heartbeat.at), "online": heartbeat.online}
        for heartbeat in heartbeats
    }
    own = known.pop(own_name(app), {"heartbeat": None, "online": False})
    return [own | own_facts(app), *known.values()]


def ask(app: App, name: str, request: bytes) -> bytes:
    """Have the seat of this name run `errands.answer` on the request."""
    if not app.cluster:
        raise RouterError(f"there is no seat called {name!r}; `list_seats` shows those there are")
    return app.cluster.ask(name.lower(), VERB, request, TIMEOUT)


# Which seat, and which run of a harness, holds each live conversation.


class HeldConversation(Struct, frozen=True):
    thread: str  # the conversation's ref
    instance: str  # the seat
    holder_run: str  # the harness's session id or, where we do not know that, the pane's stamp
    harness: str
    at: str


def held_conversations(app: App) -> list[HeldConversation]:
    """Of all seats, oldest first."""
    elsewhere = convert(app.cluster.conversations(), list[HeldConversation]) if app.cluster else []
    return sorted([*(claim for _, claim in held_here(app)), *elsewhere], key=lambda claim: (claim.at, claim.thread))


def held_here(app: App) -> list[tuple[Ref, HeldConversation]]:
    """Each after its record's ref."""
    return [
        (record.ref, _claim(app, session, session.harness or record.harness))
        for record in app.store.scan().records
        for session in (record, *record.endpoints)
        if session.live and session.target and not record.stopped
    ]


def _claim(app: App, session: Session, harness: str) -> HeldConversation:
    stamp = session.binding.stamp if session.binding else ""
    run = app.runs.get(stamp) if stamp else None
    since = timestamp(run.launched_at) if run and run.launched_at else session.created_at
    return HeldConversation(
        str(session.ref), own_name(app), session.session_id or stamp or session.target, harness, since
    )
