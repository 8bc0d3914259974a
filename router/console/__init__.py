"""The console: pages and a JSON API over `operations`, on a listener for the human and one for the tester."""

from collections.abc import Callable, Iterator

from starlette.types import ASGIApp

from router.app import App
from router.config import Address
from router.console.auth import Authenticator
from router.console.server import ConsoleServer


def apps(current_app: Callable[[], App]) -> Iterator[tuple[str, Address, ASGIApp]]:
    """Yield the name, address and ASGI app of each console listener that is configured."""
    settings = current_app().config.console
    if address := settings.listen:
        yield "the console", address, ConsoleServer(current_app, Authenticator("human", address, settings.url))
    if address := settings.tester_listen:
        yield "the tester", address, ConsoleServer(current_app, Authenticator("tester", address))
