"""The console: pages and a JSON API over `operations`, on a listener for the human and one for the tester."""

from collections.abc import Callable, Iterator

from starlette.types import ASGIApp

from router.app import App
from router.config import Address
from router.console.auth import Authenticator
from router.console.server import ConsoleServer


def apps(app: Callable[[], App]) -> Iterator[tuple[str, Address, ASGIApp]]:
    settings = app().config.console
    if address := settings.listen:
        yield "the console", address, ConsoleServer(app, Authenticator("human", address, settings.url))
    if address := settings.tester_listen:
        yield "the tester", address, ConsoleServer(app, Authenticator("tester", address))
