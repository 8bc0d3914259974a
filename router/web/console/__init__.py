"""The console: pages and a JSON API over `operations`, on a listener for the human and one for the tester."""

from collections.abc import Callable, Iterator

from starlette.types import ASGIApp

from router.config import Address
from router.web.console.app import Console
from router.web.console.guards import Door
from router.wiring import Seat


def apps(seat: Callable[[], Seat]) -> Iterator[tuple[str, Address, ASGIApp]]:
    settings = seat().config.console
    if address := settings.listen:
        yield "the console", address, Console(seat, Door("human", address, settings.url))
    if address := settings.tester_listen:
        yield "the tester", address, Console(seat, Door("tester", address))
