"""Verifies a forge's webhooks and turns them into events. No I/O."""

from collections.abc import Mapping

from msgspec.structs import replace

from router.config.settings import Forge as ForgeConfig
from router.events import Event
from router.forges import keys
from router.forges.base import Refusal
from router.forges.decoding import payload_of
from router.forges.gitea import webhook as gitea
from router.forges.github import webhook as github
from router.forges.gitlab import webhook as gitlab
from router.forges.signatures import precheck, verify

__all__ = ["Refusal", "precheck", "receive"]

_DELIVERY_IDS = (
    "x-github-delivery",
    "x-gitea-delivery",
    "x-forgejo-delivery",
    "idempotency-key",
    "x-gitlab-event-uuid",
)
_PARSERS = {"github": github.parse, "gitea": gitea.parse, "gitlab": gitlab.parse}


def receive(name: str, forge: ForgeConfig, secrets: list[str], headers: Mapping[str, str], body: bytes) -> list[Event]:
    """The events of one delivery, at least one, or else a `Refusal`. Header names are in lower case.

    It is safe without `precheck`, which refuses sooner and names the cause more closely.
    """
    payload = payload_of(body)
    verify(forge, secrets, headers, payload if forge.kind == "gitea" else body)
    return [_identified(event, headers, payload) for event in _PARSERS[forge.kind](name, forge, headers, payload)]


def _identified(event: Event, headers: Mapping[str, str], payload: bytes) -> Event:
    """Add what tells an event from another with the same key."""
    if event.kind == "ignored":
        return replace(event, key=keys.of_payload(event.key, payload))
    if event.kind in ("closed", "reopened"):
        return replace(event, delivery=next((headers[name][:100] for name in _DELIVERY_IDS if name in headers), ""))
    return event
