"""`router serve`: the listeners and the dispatcher, from start to SIGTERM."""

import asyncio
import ctypes
import gc
import logging
import platform
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
import uvloop
from starlette.types import ASGIApp

from registry.files import try_lock
from router.config import Address
from router.errors import ConfigError, RouterError
from router.operations import cluster
from router.web.crowd import Crowd
from router.web.receiver import Receiver
from router.wiring import Seat

log = logging.getLogger(__name__)

GRACE = 10
IDLE = 86400  # our hanging up could cross with a webhook, which no forge sends again; `Crowd` bounds the connections
M_ARENA_MAX = -8


def serve(seat: Seat) -> None:
    seat.check_config()
    seat.home.folder()
    with try_lock(seat.home.serve_lock, timeout=1) as taken:
        if not taken:
            raise RouterError(f"another `router serve` is running on {seat.home.state}")
        _share_one_heap()
        uvloop.run(Service(seat).run())


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each comes to keep the largest table that Python ever made in it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


class Service:
    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self._successor: Seat | None = None
        self._listeners: list[_Listener] = []

    async def run(self) -> None:
        _ = self.seat.dispatcher  # whatever is wrong with the seat shows before we listen
        self._listeners = [_Listener(*each) for each in self._apps()]
        gc.freeze()  # all that was imported and built stays, so no collection needs to go through it
        loop = asyncio.get_running_loop()
        for number, handler in (
            (signal.SIGTERM, self._stop),
            (signal.SIGINT, self._stop),
            (signal.SIGHUP, self._reload),
        ):
            loop.add_signal_handler(number, handler)
        dispatching = asyncio.create_task(self._dispatch())
        dispatching.add_done_callback(lambda _: self._stop())
        try:
            await asyncio.gather(*(listener.listen() for listener in self._listeners))
        finally:
            loop.add_signal_handler(signal.SIGHUP, lambda: None)  # a successor would never be stopped
            self._successor = None
            self.seat.dispatcher.stop()
            await dispatching
            self.seat.terminal.close()
        log.info("stopped")

    def _apps(self) -> list[tuple[str, Address, ASGIApp]]:
        config, receiver = self.seat.config, Receiver(lambda: self.seat)
        apps: list[tuple[str, Address, ASGIApp]] = [("webhooks", config.server.listen, receiver.app)]
        if config.metrics.listen:
            from router.web import metrics

            apps.append(("metrics", config.metrics.listen, metrics.app(lambda: self.seat, receiver.refusals)))
        if config.console.listen or config.console.tester_listen:
            from router.web import console

            apps += console.apps(lambda: self.seat)
        return apps

    async def _dispatch(self) -> None:
        await asyncio.to_thread(_work, self.seat)
        while self._successor:
            self.seat.terminal.close()
            self.seat, self._successor = self._successor, None
            log.info("reloaded the config; a changed `listen` takes a restart")
            await asyncio.to_thread(_work, self.seat)

    def _reload(self) -> None:
        try:
            successor = self.seat.reloaded()
            _ = successor.dispatcher
        except ConfigError as error:
            log.error("keeping the old config: %s", error)
        else:
            self._successor = successor
            self.seat.dispatcher.stop()

    def _stop(self) -> None:
        for listener in self._listeners:
            listener.should_exit = True


def _work(seat: Seat) -> None:
    with cluster.joined(seat):
        seat.dispatcher.run()
    seat.leave_cluster()


class _Listener(uvicorn.Server):
    def __init__(self, name: str, address: Address, app: ASGIApp) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=Crowd(),  # type: ignore[arg-type]  # any factory of protocols will do
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=IDLE,
                timeout_graceful_shutdown=GRACE,
            )
        )
        self._name, self._socket = name, _bind(address)

    async def listen(self) -> None:
        log.info("listening for %s on http://%s", self._name, Address(*self._socket.getsockname()[:2]))
        await self.serve([self._socket])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service has them, for all of its listeners


def _bind(address: Address) -> socket.socket:
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]  # create_server adds the address again
        raise RouterError(f"cannot listen on {address}: {cause}; change that `listen` in the config") from None
