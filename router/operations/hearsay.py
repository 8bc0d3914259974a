"""What the other seats made of an event that no conversation here has heard."""

import json
from collections.abc import Sequence

from registry.records import timestamp
from router.errors import RouterError
from router.events import Event
from router.wiring import Seat

VERB = "explain"
SEATS_ASKED = 20
TIMEOUT = 3.0


def ask_around(seat: Seat, events: Sequence[Event]) -> dict[str, list[str]]:
    """Lines for each event's key, from the seats that follow its repository: the claim's holder first."""
    if not (events and seat.cluster):
        return {}
    cluster, repos = seat.cluster, {repo for event in events for repo in (event.repo, event.moved_from)}
    lines: dict[str, list[str]] = {event.key: [] for event in events}
    try:
        claim = cluster.claim(events[-1].ref) if events[-1].ref else None
        others = [beat for beat in cluster.seats() if beat.id != cluster.me.id and repos & set(beat.repos)]
    except RouterError as error:
        return {key: [f"The other seats cannot be asked: {error}."] for key in lines}
    others.sort(key=lambda beat: (beat.id != (claim and claim.holder), not beat.online))
    for beat in others[:SEATS_ASKED]:
        told = _account(seat, beat.name, list(lines)) if beat.online else None
        away = f"The seat {beat.name} was last heard at {timestamp(beat.at)}; the stream keeps what it has not taken."
        for key, said in lines.items():
            said += [away] if told is None else [f"On the seat {beat.name}: {line}" for line in told[key]]
    if len(others) > SEATS_ASKED:
        return {key: [*said, f"{len(others) - SEATS_ASKED} more seats were not asked."] for key, said in lines.items()}
    return {key: said or ["No other seat follows its repository."] for key, said in lines.items()}


def _account(seat: Seat, name: str, keys: list[str]) -> dict[str, list[str]] | None:
    assert seat.cluster
    try:
        return dict(json.loads(seat.cluster.ask(name, VERB, json.dumps(keys).encode(), TIMEOUT)))
    except RouterError:
        return None
