"""The seats that work can be given to, and the way to them."""

import platform

from router.errors import RouterError
from router.operations.verbs import Answer
from router.wiring import Seat


def own_name(seat: Seat) -> str:
    return platform.node()


def facts(seat: Seat) -> list[Answer]:
    """Of every seat, this one too."""
    agents = sum(bool(pane.stamp) and not pane.dead for pane in seat.terminal.panes())
    return [
        {
            "name": own_name(seat),
            "os": platform.system().lower(),
            "arch": platform.machine(),
            "harnesses": seat.harnesses.names(),
            "load": {"agents": agents, "max_agents": seat.config.routing.max_agents},
            "labels": [],
            "addresses": [str(seat.config.server.listen)],
        }
    ]


def ask(seat: Seat, name: str, request: bytes) -> bytes:
    """Have the seat of this name run `errands.answer` on the request."""
    raise RouterError(f"there is no seat called {name!r}; `list_seats` shows those there are")
