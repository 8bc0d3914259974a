"""Installs and removes webhooks through a REST API that lists hooks under one URL, as those of all three forges do."""

from msgspec import Struct

from router.forges.decoding import Id
from router.forges.http import Client


class _Target(Struct):
    url: str = ""


class _Hook(Struct):
    id: Id
    url: str | None = None
    config: _Target | None = None

    @property
    def target(self) -> str:
        return ((self.config.url if self.config else self.url) or "").rstrip("/")


def installed(client: Client, hooks_url: str) -> dict[int, str]:
    """Return each hook's URL, by its id."""
    return {hook.id: hook.target for hook in client.pages(hooks_url, _Hook, page=1)}


def remove(client: Client, hooks_url: str, target: str) -> None:
    """Delete the hooks to `target`."""
    for number, url in installed(client, hooks_url).items():
        if url == target:
            client.send("DELETE", f"{hooks_url}/{number}")


def install(client: Client, hooks_url: str, target: str, settings: object, update_method: str | None) -> bool:
    """Leave one hook to `target`, and return True if there was one before. Hooks to other URLs are left alone.

    With no `update_method`, a new hook is made before the old one goes, so that no event falls between.
    """
    existing = [number for number, url in installed(client, hooks_url).items() if url == target]
    if existing and update_method:
        client.send(update_method, f"{hooks_url}/{existing[0]}", settings)
    else:
        client.send("POST", hooks_url, settings)
    for number in existing[1:] if update_method else existing:
        client.send("DELETE", f"{hooks_url}/{number}")
    return bool(existing)
