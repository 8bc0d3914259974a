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


def own_name(seat: App) -> str:
    return seat.config.cluster.seat if seat.config.cluster else platform.node()


def own_facts(seat: App) -> Answer:
    try:
        agents = sum(bool(pane.stamp) and not pane.dead for pane in seat.terminal.panes())
    except TmuxError:  # the heartbeat must go on
        agents = None
    return {
        "name": own_name(seat),
        "os": platform.system().lower(),
        "arch": platform.machine(),
        "harnesses": seat.harnesses.names(),
        "load": {"agents": agents, "max_agents": seat.config.routing.max_agents},
        "labels": [*seat.config.cluster.labels] if seat.config.cluster else [],
        "addresses": [str(seat.config.server.listen)],
    }


def facts(seat: App) -> list[Answer]:
    """Of every seat, this one too. In a cluster, each has `heartbeat` and `online`."""
    if not seat.cluster:
        return [own_facts(seat)]
    beats = seat.cluster.seats()
    known = {beat.name: beat.facts | {"heartbeat": timestamp(beat.at), "online": beat.online} for beat in beats}
    own = known.pop(own_name(seat), {"heartbeat": None, "online": False})
    return [own | own_facts(seat), *known.values()]


def ask(seat: App, name: str, request: bytes) -> bytes:
    """Have the seat of this name run `errands.answer` on the request."""
    if not seat.cluster:
        raise RouterError(f"there is no seat called {name!r}; `list_seats` shows those there are")
    return seat.cluster.ask(name.lower(), VERB, request, TIMEOUT)


# Which seat, and which run of a harness, holds each live conversation.


class HeldConversation(Struct, frozen=True):
    thread: str  # the conversation's ref
    instance: str  # the seat
    holder_run: str  # the harness's session id or, where we do not know that, the pane's stamp
    harness: str
    at: str


def held_conversations(seat: App) -> list[HeldConversation]:
    """Of all seats, oldest first."""
    elsewhere = convert(seat.cluster.conversations(), list[HeldConversation]) if seat.cluster else []
    return sorted([*(claim for _, claim in held_here(seat)), *elsewhere], key=lambda claim: (claim.at, claim.thread))


def held_here(seat: App) -> list[tuple[Ref, HeldConversation]]:
    """Each after its record's ref."""
    return [
        (record.ref, _claim(seat, session, session.harness or record.harness))
        for record in seat.store.scan().records
        for session in (record, *record.endpoints)
        if session.live and session.target and not record.stopped
    ]


def _claim(seat: App, session: Session, harness: str) -> HeldConversation:
    stamp = session.binding.stamp if session.binding else ""
    run = seat.runs.get(stamp) if stamp else None
    since = timestamp(run.launched_at) if run and run.launched_at else session.created_at
    return HeldConversation(
        str(session.ref), own_name(seat), session.session_id or stamp or session.target, harness, since
    )
