"""Keeps slow, half-sent and huge requests from crowding out a good one, by dropping the worst of them."""

import asyncio
import logging
import resource
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 500
MAX_SECONDS = 30  # for a request to arrive
MAX_HEAD, MAX_HEADERS = 64 << 10, 200  # trailers count too
MAX_HELD = 64 << 20  # of all bodies together
SMALL = 128 << 10  # a body is never dropped for its size while it is under this
_HEAD_TOO_LARGE = f"the headers are larger than the limit of {MAX_HEAD >> 10} KiB or {MAX_HEADERS} lines"


class ConnectionLimiter:
    """Limits the connections of one listener. Past the limit, it drops the one that has been silent longest."""

    def __init__(self, share: float = 0.5) -> None:
        """`share` is the part of the process's limit on open files that this listener may take."""
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, files * share)
        self.members: dict[LimitedConnection, None] = {}
        self.held = 0

    def __call__(self, **options: Any) -> "LimitedConnection":
        connection = LimitedConnection(**options)
        connection.limiter = self
        return connection

    def heard_from(self, connection: "LimitedConnection") -> None:
        self.members.pop(connection, None)
        self.members[connection] = None
        if len(self.members) > self._limit:
            next(each for each in self.members if not each.complete).drop(503, "there are too many connections")

    def make_room(self) -> None:
        while self.held > MAX_HELD and (large := [c for c in self.members if c.held > SMALL and not c.complete]):
            max(large, key=lambda each: each.held).drop(503, "too many large bodies are arriving at once")


class LimitedConnection(HttpToolsProtocol):
    """One HTTP connection, with limits on the size of a request and on the time that it takes to arrive."""

    limiter: ConnectionLimiter
    held = 0  # bytes of a body that has not been answered yet
    complete = False  # its request has arrived whole, and is being answered
    _arriving = False
    _head = 0  # bytes since the last that belonged to a body, or ended a head
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.limiter.heard_from(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head += len(data)
        self.limiter.heard_from(self)
        super().data_received(data)
        if self._admit_head(self._head) and self._arriving and not self._timer:  # most arrive in one piece
            self._timer = self.loop.call_later(MAX_SECONDS, self.drop, 408, f"it took over {MAX_SECONDS} s to arrive")
        self.limiter.make_room()

    def send_400_response(self, msg: str) -> None:
        if self.complete:  # the mistake follows a good request, which gets its answer before we hang up
            self.cycle.keep_alive = False
            self.flow.pause_reading()
        elif not self.transport.is_closing():
            super().send_400_response(msg)

    def on_message_begin(self) -> None:
        if self.complete:  # no forge does this, and one read could queue ten thousand
            raise ValueError("a request came before the last was answered")
        self._arriving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = 0
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if not self._admit_head(size):
            raise ValueError(_HEAD_TOO_LARGE)  # or the parser would go on to the body
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head = 0
        if not self.cycle.response_complete:
            self._hold(self.held + len(body))
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._stop_timer()
        self._head, self._arriving, self.complete = 0, False, not self.cycle.response_complete
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._hold(0)
        self.complete = False
        super().on_response_complete()

    def drop(self, status: int, cause: str) -> None:
        if (self._arriving or self.complete) and not self.transport.is_closing():
            log.warning("dropped a request with %d: %s", status, cause)
            body = f'{{"error":"{cause}"}}'
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"{head}\r\n\r\n{body}".encode())
        self._leave()
        self.transport.abort()

    def _admit_head(self, size: int) -> bool:
        """Return True if the headers so far are within the limits, and otherwise drop the connection."""
        if size > MAX_HEAD or len(self.headers or ()) > MAX_HEADERS:
            self.drop(431, _HEAD_TOO_LARGE)
            return False
        return True

    def _hold(self, size: int) -> None:
        self.limiter.held += size - self.held
        self.held = size

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _leave(self) -> None:
        self._stop_timer()
        self._hold(0)
        self.limiter.members.pop(self, None)
