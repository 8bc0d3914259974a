"""From what a user typed to a ref, and from a ref to its page on the forge."""

import re
from urllib.parse import urlsplit

from registry import Ref, RefError, Repo
from router.errors import UsageError
from router.wiring import Seat

_ITEM_PATH = re.compile(r"/(.+?)(/-)?/(issues|work_items|pull|pulls|merge_requests)/([0-9]+)(?:/.*)?", re.IGNORECASE)
_KNOWN_HOSTS = {"github.com": "github", "gitlab.com": "gitlab", "codeberg.org": "gitea", "gitea.com": "gitea"}
_PULL_PATHS = {"github": "pull", "gitea": "pulls", "gitlab": "merge_requests"}


def ref_of(seat: Seat, text: str) -> Ref:
    """A ref, or an item's web URL."""
    try:
        return _from_url(seat, text.strip()) if "://" in text else Ref.parse(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


def url_of(seat: Seat, ref: Ref, pull: bool = False) -> str:
    if ref.is_local:
        return ""
    repo, name = ref.repo, seat.config.forge_name(ref.repo)
    web = seat.config.forges[name].web if name else f"https://{repo.host}"
    section = _PULL_PATHS[repo.provider] if pull or ref.merge_request else "issues"
    return f"{web}/{repo.path}/{'-/' if repo.provider == 'gitlab' else ''}{section}/{ref.number}"


def _from_url(seat: Seat, url: str) -> Ref:
    parts = urlsplit(url)
    host, path = parts.netloc.rpartition("@")[2].lower().removeprefix("www."), parts.path
    forge = next((forge for forge in seat.config.forges.values() if forge.host.removeprefix("www.") == host), None)
    if forge:
        host, path = forge.host, path.removeprefix(urlsplit(forge.web).path)
    if not (item := _ITEM_PATH.fullmatch(path)):
        raise RefError(f"{host}{path} is not the page of an issue or a pull request")
    section = item[3].lower()
    by_shape = "gitlab" if item[2] else next((kind for kind, word in _PULL_PATHS.items() if word == section), None)
    if not (provider := forge.kind if forge else _KNOWN_HOSTS.get(host) or by_shape):
        raise RefError(f"no forge in the config has the host {host}; add it, or give a ref")
    return Ref.parse(f"{Repo(provider, host, item[1])}{'!' if section == 'merge_requests' else '#'}{item[4]}")
