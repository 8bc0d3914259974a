"""Asks the other seats what became of an event that was delivered to no conversation here."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from registry.records import timestamp
from router.errors import RouterError
from router.events import Event

if TYPE_CHECKING:  # they need the `cluster` extra
    from router.cluster.cluster import ClusterClient
    from router.cluster.membership import Heartbeat

VERB = "explain"
MAX_SEATS = 20
TIMEOUT = 3.0


def ask_other_seats(cluster: ClusterClient, events: Sequence[Event]) -> dict[str, list[str]]:
    """Return, for each event's key, what the seats that follow its repository say: the claim's holder first."""
    keys = [event.key for event in events]
    try:
        others = _followers(cluster, events)
    except RouterError as error:
        return {key: [f"The other seats cannot be asked: {error}."] for key in keys}
    if not others:
        return {key: ["No other seat follows its repository."] for key in keys}
    replies = [_ask_seat(cluster, heartbeat, keys) for heartbeat in others[:MAX_SEATS]]
    rest = [f"{len(others) - MAX_SEATS} more seats were not asked."] if len(others) > MAX_SEATS else []
    return {key: [line for reply in replies for line in reply[key]] + rest for key in keys}


def _followers(cluster: ClusterClient, events: Sequence[Event]) -> list[Heartbeat]:
    repos = {repo for event in events for repo in (event.repo, event.moved_from)}
    claim = cluster.claim(events[-1].ref) if events[-1].ref else None
    holder = claim.holder if claim else None
    others = [
        heartbeat for heartbeat in cluster.seats() if heartbeat.id != cluster.me.id and repos & set(heartbeat.repos)
    ]
    return sorted(others, key=lambda heartbeat: (heartbeat.id != holder, not heartbeat.online))


def _ask_seat(cluster: ClusterClient, heartbeat: Heartbeat, keys: list[str]) -> dict[str, list[str]]:
    if heartbeat.online:
        with suppress(RouterError):
            lines = json.loads(cluster.ask(heartbeat.name, VERB, json.dumps(keys).encode(), TIMEOUT))
            return {key: [f"On the seat {heartbeat.name}: {line}" for line in lines[key]] for key in keys}
    away = f"The seat {heartbeat.name} was last heard at {timestamp(heartbeat.at)}; the stream keeps its events."
    return {key: [away] for key in keys}
