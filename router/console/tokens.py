"""The console's sign-in links, cookies and bearer tokens.

Only each secret's hash is stored, so a copy of the inbox lets nobody sign in.
"""

import hashlib
import secrets
from typing import Literal

from msgspec import Struct

from router import clock
from router.app import App
from router.config import Address
from router.errors import ConfigError, RouterError
from router.operations import callers
from router.principals import Principal
from router.storage import Inbox, KVTable

Kind = Literal["link", "cookie", "token"]
LIFETIMES: dict[Kind, int] = {"link": 10 * 60, "cookie": 30 * 86400, "token": 90 * 86400}
EVERY_INTERFACE = ("0.0.0.0", "::")


class _Token(Struct, frozen=True):
    expires: float


def link(app: App, principal: Principal) -> str:
    """Return a URL that signs one browser in, once."""
    _refuse_agent(app, principal)
    url = app.config.console.url if principal == "human" else None
    address = _listener(app, principal)
    here = Address("localhost", address.port) if address.host in EVERY_INTERFACE else address
    return f"{url or f'http://{here}'}/signin?code={_issue(app.inbox, principal, 'link')}"


def token(app: App, principal: Principal) -> str:
    _refuse_agent(app, principal)
    _listener(app, principal)
    return _issue(app.inbox, principal, "token")


def revoke(app: App, principal: Principal) -> int:
    """Revoke every link, cookie and token of this principal, and return how many there were."""
    _refuse_agent(app, principal)
    table = _table(app.inbox)
    with app.inbox.db.transaction():
        issued = table.items(f"{principal}/")
        for key, _ in issued:
            table.delete(key)
    return len(issued)


def is_valid(inbox: Inbox, principal: Principal, kind: Kind, secret: str) -> bool:
    found = _table(inbox).get(_key(principal, kind, secret))
    return bool(found and clock.now() < found.expires)


def redeem(inbox: Inbox, principal: Principal, code: str) -> str | None:
    """Exchange a link's code for a cookie's secret. Return None if the code is used or has expired."""
    with inbox.db.transaction():
        if not is_valid(inbox, principal, "link", code):
            return None
        withdraw(inbox, principal, "link", code)
        return _issue(inbox, principal, "cookie")


def withdraw(inbox: Inbox, principal: Principal, kind: Kind, secret: str) -> None:
    _table(inbox).delete(_key(principal, kind, secret))


def _refuse_agent(app: App, principal: Principal) -> None:
    """Refuse an agent the owner's tokens: with one, it could approve its own calls."""
    if principal == "human" and (caller := callers.who(app)):
        raise RouterError(f"this is the agent of {caller.ref}, and the owner's passes are for a person; use --tester")


def _issue(inbox: Inbox, principal: Principal, kind: Kind) -> str:
    secret, table, now = secrets.token_hex(32), _table(inbox), clock.now()
    with inbox.db.transaction():
        for key, old in table.items():
            if old.expires < now:
                table.delete(key)
        table.put(_key(principal, kind, secret), _Token(now + LIFETIMES[kind]))
    return secret


def _listener(app: App, principal: Principal) -> Address:
    key, port = ("listen", 8788) if principal == "human" else ("tester_listen", 8789)
    address: Address | None = getattr(app.config.console, key)
    if not address:
        setting = f'{key} = "127.0.0.1:{port}"'
        raise ConfigError(f"nothing listens: put {setting} under [console] in {app.home.config_file}")
    return address


def _key(principal: Principal, kind: Kind, secret: str) -> str:
    return f"{principal}/{kind}/{hashlib.sha256(secret.encode()).hexdigest()}"


def _table(inbox: Inbox) -> KVTable[_Token]:
    return KVTable(inbox.db, "console passes", _Token)
