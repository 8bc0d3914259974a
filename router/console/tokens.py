"""What lets someone into the console. Only each secret's hash is stored, so a copy of the inbox opens nothing."""

import hashlib
import secrets
import time
from typing import Literal

from msgspec import Struct

from router.app import App
from router.config import Address
from router.errors import ConfigError, RouterError
from router.operations import callers
from router.principals import Principal
from router.storage import KVTable

Kind = Literal["link", "cookie", "token"]
LIFETIMES: dict[Kind, int] = {"link": 10 * 60, "cookie": 30 * 86400, "token": 90 * 86400}
EVERY_INTERFACE = ("0.0.0.0", "::")


class _Token(Struct, frozen=True):
    expires: float


def link(seat: App, principal: Principal) -> str:
    """A URL that signs one browser in, once."""
    _require_entitled(seat, principal)
    url = seat.config.console.url if principal == "human" else None
    address = _listener(seat, principal)
    here = Address("localhost", address.port) if address.host in EVERY_INTERFACE else address
    return f"{url or f'http://{here}'}/signin?code={_issue(seat, principal, 'link')}"


def token(seat: App, principal: Principal) -> str:
    _require_entitled(seat, principal)
    _listener(seat, principal)
    return _issue(seat, principal, "token")


def is_valid(seat: App, principal: Principal, kind: Kind, secret: str) -> bool:
    found = _shelf(seat).get(_key(principal, kind, secret))
    return bool(found and time.time() < found.expires)


def redeem(seat: App, principal: Principal, code: str) -> str | None:
    """Use up a link, for a cookie."""
    with seat.inbox.db.transaction():
        if not is_valid(seat, principal, "link", code):
            return None
        withdraw(seat, principal, "link", code)
        return _issue(seat, principal, "cookie")


def withdraw(seat: App, principal: Principal, kind: Kind, secret: str) -> None:
    _shelf(seat).delete(_key(principal, kind, secret))


def revoke(seat: App, principal: Principal) -> int:
    """End every link, cookie and token of this principal, and say how many there were."""
    _require_entitled(seat, principal)
    shelf = _shelf(seat)
    with seat.inbox.db.transaction():
        passes = shelf.items(f"{principal}/")
        for key, _ in passes:
            shelf.delete(key)
    return len(passes)


def _require_entitled(seat: App, principal: Principal) -> None:
    """With the owner's pass, an agent could approve its own calls."""
    if principal == "human" and (caller := callers.who(seat)):
        raise RouterError(f"this is the agent of {caller.ref}, and the owner's passes are for a person; use --tester")


def _issue(seat: App, principal: Principal, kind: Kind) -> str:
    secret, shelf, now = secrets.token_hex(32), _shelf(seat), time.time()
    with seat.inbox.db.transaction():
        for key, old in shelf.items():
            if old.expires < now:
                shelf.delete(key)
        shelf.put(_key(principal, kind, secret), _Token(now + LIFETIMES[kind]))
    return secret


def _listener(seat: App, principal: Principal) -> Address:
    key, port = ("listen", 8788) if principal == "human" else ("tester_listen", 8789)
    address: Address | None = getattr(seat.config.console, key)
    if not address:
        setting = f'{key} = "127.0.0.1:{port}"'
        raise ConfigError(f"nothing listens: put {setting} under [console] in {seat.home.config_file}")
    return address


def _key(principal: Principal, kind: Kind, secret: str) -> str:
    return f"{principal}/{kind}/{hashlib.sha256(secret.encode()).hexdigest()}"


def _shelf(seat: App) -> KVTable[_Token]:
    return KVTable(seat.inbox.db, "console passes", _Token)
