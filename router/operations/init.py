"""A first config, with a fresh secret."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import jinja2
import tomli_w

from router import config
from router.errors import RouterError
from router.home import Home
from router.operations.remotes import Remote

_TEMPLATE = """\
# `router doctor` checks this file. A relative path starts at this file's folder.

[server]
listen = "127.0.0.1:8787"

[routing]
# Whose words and commands may reach an agent. Empty means nobody.
allow = [{{ allow | map("toml") | join(", ") }}]
# The accounts that your agents post as, if not your own: their PRs link, their words are not delivered.
# agents = ["my-bot"]
# Start an agent for an issue that has none: "never", "labeled" (with the label below) or "always".
# spawn = "labeled"
# label = "agent"
# harness = "claude-code"   # or "codex", "pi", or a name under [harnesses]

# This name makes the webhook's route: /webhooks/{{ kind }}
[forges.{{ kind }}]
kind = "{{ kind }}"   # "github", "gitea" (Forgejo too) or "gitlab"
{% if remote %}
url = {{ remote.url | toml }}
{% else %}
# url = "https://git.example.com"   # for a forge of your own
{% endif %}
secret_file = "{{ kind }}.secret"
token_file = "{{ kind }}.token"   # for polling and look-ups; webhooks work while it is empty

# The repositories that are polled, and that agents may be started for.
{% if remote %}
[[repos]]
forge = "{{ kind }}"
name = {{ remote.name | toml }}
checkout = {{ remote.checkout | toml }}
{% else %}
# [[repos]]
# forge = "{{ kind }}"
# name = "octo/repo"
# checkout = "~/src/repo"
{% endif %}

# Have `router serve` poll as well, every so many seconds.
# [polling]
# every = 60
"""


def require_fresh(home: Home) -> None:
    if os.path.lexists(home.config_file):
        raise RouterError(f"{home.config_file} exists already, and is left as it is; `router doctor` checks it")


def init(home: Home, kind: str, remote: Remote | None, allow: Sequence[str]) -> config.Config:
    """Write the config, a secret, and an empty file for a token. A secret or token that is there already is kept."""
    require_fresh(home)
    folder = home.config_file.parent
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in {f"{kind}.secret": secrets.token_hex(32) + "\n", f"{kind}.token": ""}.items():
            with suppress(FileExistsError):
                _create(folder / name, content)
        _create(home.config_file, _render(kind, remote, [login for login in map(str.strip, allow) if login]))
    except OSError as error:
        raise RouterError(f"cannot write {error.filename or folder}: {error.strerror}") from error
    return config.load(home.config_file)


def _render(kind: str, remote: Remote | None, allow: Sequence[str]) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = lambda value: tomli_w.dumps({"x": str(value)}).removeprefix("x = ").strip()
    return environment.from_string(_TEMPLATE).render(kind=kind, remote=remote, allow=allow)


def _create(path: Path, content: str) -> None:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(content, encoding="utf-8", errors="replace")
