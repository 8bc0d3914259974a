"""Which repository on which forge a git checkout comes from."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from registry.refs import RefError, Repo
from router.config.settings import PUBLIC_HOSTS
from router.forges import FORGES, guess_kind

_SCP_STYLE = re.compile(r"(?:[^/]*@)?(?P<host>[\w.-]+):(?!//)(?P<path>.+)")


class Remote(NamedTuple):
    kind: str  # a guess from the host's name, unless that is a public forge
    url: str  # of the forge's web pages
    name: str
    checkout: Path

    @property
    def is_public(self) -> bool:
        return urlsplit(self.url).hostname in PUBLIC_HOSTS


def find(folder: Path, kind: str | None = None) -> Remote | None:
    """Return the remote of the checkout that holds `folder`: `origin`, or else the first."""
    if not (names := _git(folder, "remote").split()):
        return None
    address = _git(folder, "remote", "get-url", "--", "origin" if "origin" in names else names[0])
    return parse(address, Path(_git(folder, "rev-parse", "--show-toplevel") or folder), kind)


def parse(address: str, checkout: Path, kind: str | None = None) -> Remote | None:
    """Parse a remote's address, without its user name, password or query. Return None for one such as a folder."""
    if scp := _SCP_STYLE.fullmatch(address):
        address = f"ssh://{scp['host']}/{scp['path']}"
    try:
        parts = urlsplit(address)
        host, _ = parts.hostname, parts.port
    except ValueError:
        return None
    if not host or "@" in parts.path:  # a password with a slash in it ends up in the path
        return None
    if (public := re.sub(r"^(www|ssh|altssh)\.", "", host)) in PUBLIC_HOSTS:
        url, kind = f"https://{public}", PUBLIC_HOSTS[public]
    elif parts.scheme in ("http", "https"):
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    else:
        url = f"https://{host}"  # the port of ssh says nothing of the web's
    return _split(kind or guess_kind(host), url, parts.path.strip("/").removesuffix(".git"), checkout)


def _split(kind: str, url: str, path: str, checkout: Path) -> Remote | None:
    """Split the repository's name off a path. Unless groups nest, what precedes the owner belongs to the URL."""
    words = path.split("/")
    prefix, name = ([], path) if FORGES[kind].nests_groups else (words[:-2], "/".join(words[-2:]))
    try:
        Repo.parse(f"{kind}:{urlsplit(url).netloc}/{name}")
    except RefError:
        return None
    return Remote(kind, "/".join([url, *prefix]), name, checkout) if "/" in name else None


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, errors="replace", timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip()
