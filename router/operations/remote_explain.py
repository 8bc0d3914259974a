"""What the other seats made of an event that no conversation here has heard."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from registry.records import timestamp
from router.app import App
from router.errors import RouterError
from router.events import Event

if TYPE_CHECKING:  # they need the `cluster` extra
    from router.cluster.cluster import ClusterClient
    from router.cluster.membership import Heartbeat

VERB = "explain"
SEATS_ASKED = 20
TIMEOUT = 3.0


def ask_other_seats(app: App, events: Sequence[Event]) -> dict[str, list[str]]:
    """Lines for each event's key, from the seats that follow its repository: the claim's holder first."""
    if not (events and app.cluster):
        return {}
    keys = [event.key for event in events]
    try:
        others = _followers(app.cluster, events)
    except RouterError as error:
        return {key: [f"The other seats cannot be asked: {error}."] for key in keys}
    if not others:
        return {key: ["No other seat follows its repository."] for key in keys}
    accounts = [_account(app.cluster, heartbeat, keys) for heartbeat in others[:SEATS_ASKED]]
    rest = [f"{len(others) - SEATS_ASKED} more seats were not asked."] if len(others) > SEATS_ASKED else []
    return {key: [line for account in accounts for line in account[key]] + rest for key in keys}


def _followers(cluster: ClusterClient, events: Sequence[Event]) -> list[Heartbeat]:
    repos = {repo for event in events for repo in (event.repo, event.moved_from)}
    claim = cluster.claim(events[-1].ref) if events[-1].ref else None
    holder = claim.holder if claim else None
    others = [
        heartbeat for heartbeat in cluster.seats() if heartbeat.id != cluster.me.id and repos & set(heartbeat.repos)
    ]
    return sorted(others, key=lambda heartbeat: (heartbeat.id != holder, not heartbeat.online))


def _account(cluster: ClusterClient, heartbeat: Heartbeat, keys: list[str]) -> dict[str, list[str]]:
    if heartbeat.online:
        with suppress(RouterError):
            told = json.loads(cluster.ask(heartbeat.name, VERB, json.dumps(keys).encode(), TIMEOUT))
            return {key: [f"On the seat {heartbeat.name}: {line}" for line in told[key]] for key in keys}
    away = f"The seat {heartbeat.name} was last heard at {timestamp(heartbeat.at)}; the stream keeps its events."
    return {key: [away] for key in keys}
