"""Authenticates as a GitHub App. Installation tokens are kept in memory only, and renewed before they expire."""

import msgspec
from msgspec import Struct

from registry.refs import Repo
from router import clock
from router.errors import ConfigError
from router.forges.base import ForgeError
from router.forges.decoding import Id, Time, seconds
from router.forges.http import Connection, decode_reply, http_date

RENEW_BEFORE = 300  # seconds before a token expires


class Token(Struct):
    token: str
    expires_at: Time = None
    permissions: dict[str, str] = msgspec.field(default_factory=dict)


class _Installation(Struct):
    id: Id


class _App(Struct):
    slug: str


_tokens: dict[tuple[str, int | None, Repo], tuple[Token, float]] = {}  # each with the time to renew it, by our clock


def installation_token(connection: Connection, repo: Repo, renew: bool = False) -> Token:
    """Return a token of the installation that covers `repo`."""
    key = (connection.forge.api, connection.forge.app_id, repo)
    if renew or key not in _tokens or clock.now() >= _tokens[key][1]:
        _tokens[key] = _new_token(connection, repo)
    return _tokens[key][0]


def login(connection: Connection) -> str:
    url = f"{connection.forge.api}/app"
    return f"{decode_reply(url, connection.request('GET', url, token=_jwt(connection)).body, _App).slug}[bot]"


def _new_token(connection: Connection, repo: Repo) -> tuple[Token, float]:
    api, signed, asked = connection.forge.api, _jwt(connection), clock.now()
    url = f"{api}/repos/{repo.path}/installation"
    try:
        installation = decode_reply(url, connection.request("GET", url, token=signed).body, _Installation)
    except ForgeError as error:
        if error.status == 404:
            raise ForgeError(f"the App {connection.forge.app_id} is not installed on {repo.path}", 403) from None
        raise
    url = f"{api}/app/installations/{installation.id}/access_tokens"
    answer = connection.request("POST", url, token=signed)
    token = decode_reply(url, answer.body, Token)
    lifetime = seconds(token.expires_at) - (http_date(answer.reply.headers.get("date", "")) or asked)
    return token, asked + lifetime - RENEW_BEFORE


def _jwt(connection: Connection) -> str:
    """Sign a claim to be the App. GitHub allows it ten minutes, and advises a minute's margin for clock drift."""
    import jwt  # slow to import, and only an App needs it

    forge, now = connection.forge, int(clock.now())
    try:
        return jwt.encode({"iss": str(forge.app_id), "iat": now - 60, "exp": now + 480}, forge.app_key(), "RS256")
    except ConfigError as error:
        raise ForgeError(str(error)) from None
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):  # their text might quote the key
        raise ForgeError(f"forges.{connection.name}.app_key_file is not an RSA private key in PEM form") from None
