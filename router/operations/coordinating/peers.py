"""The seats that work can be given to, and the way to them."""

import platform

from registry.records import timestamp
from router.errors import RouterError
from router.operations.coordinating.verbs import Answer
from router.terminal import TmuxError
from router.wiring import Seat

VERB = "errand"
TIMEOUT = 30.0


def own_name(seat: Seat) -> str:
    return seat.config.cluster.seat if seat.config.cluster else platform.node()


def own_facts(seat: Seat) -> Answer:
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


def facts(seat: Seat) -> list[Answer]:
    """Of every seat, this one too. In a cluster, each has `heartbeat` and `online`."""
    if not seat.cluster:
        return [own_facts(seat)]
    beats = seat.cluster.seats()
    known = {beat.name: beat.facts | {"heartbeat": timestamp(beat.at), "online": beat.online} for beat in beats}
    own = known.pop(own_name(seat), {"heartbeat": None, "online": False})
    return [own | own_facts(seat), *known.values()]


def ask(seat: Seat, name: str, request: bytes) -> bytes:
    """Have the seat of this name run `errands.answer` on the request."""
    if not seat.cluster:
        raise RouterError(f"there is no seat called {name!r}; `list_seats` shows those there are")
    return seat.cluster.ask(name.lower(), VERB, request, TIMEOUT)
