"""The listener that faces the internet: webhooks and a health check, and nothing else."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Protocol

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from router.config import Config, ForgeConfig
from router.errors import ConfigError, StorageError
from router.events import Event
from router.forges import Refusal, receiving

log = logging.getLogger(__name__)

MAX_BODY = 25 << 20
LARGE_BODY = 256 << 10
# These are counted from 0, or the first refusal would be no increase, and raise no alert.
ALERTED_CAUSES = ("bad_signature", "no_signature", "no_secret", "not_json", "too_deep", "wrong_shape", "storage")


class Destination(Protocol):
    """The running service, as the listener needs it."""

    @property
    def config(self) -> Config:
        """The config now in force, which a reload replaces."""

    def accept(self, events: Sequence[Event]) -> list[bool]:
        """Store the events durably, and return for each whether it is new. Raises StorageError."""

    def diagnose(self) -> str | None:
        """Return why events cannot be kept or delivered now, or None if they can."""


class GroupCommit:
    """Lets the requests that arrive together share one commit, on a thread."""

    def __init__(self, accept: Callable[[Sequence[Event]], list[bool]]) -> None:
        self._accept = accept
        self._waiting: list[tuple[Sequence[Event], asyncio.Future[list[bool]]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def accept(self, events: Sequence[Event]) -> list[bool]:
        """Store the events, and return for each whether it is new, once they are on disk."""
        stored: asyncio.Future[list[bool]] = asyncio.get_running_loop().create_future()
        self._waiting.append((events, stored))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return await stored

    async def _write(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)  # one turn of the loop lets in those just behind, which nearly doubles a group
            group, self._waiting = self._waiting, []
            try:
                new = iter(await asyncio.to_thread(self._accept, [event for events, _ in group for event in events]))
            except Exception as error:  # noqa: BLE001 (raised again in each request)
                for _, stored in group:
                    if not stored.cancelled():
                        stored.set_exception(error)
                continue
            for events, stored in group:
                theirs = list(islice(new, len(events)))
                if not stored.cancelled():
                    stored.set_result(theirs)


class Rejection(Exception):
    """A request that the listener turns away by itself. One that fails the forge's own checks is a `Refusal`."""

    def __init__(self, status: int, cause: str, message: str) -> None:
        super().__init__(message)
        self.status, self.cause = status, cause


class Receiver:
    """The ASGI app that reads each webhook, has it verified and parsed, stores its events, and answers 202."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._commit = GroupCommit(destination.accept)
        self._diagnosis: asyncio.Task[str | None] | None = None
        self._secrets: dict[str, list[str]] = {}
        self._one_large = asyncio.Lock()
        self.refusals = Counter(dict.fromkeys(ALERTED_CAUSES, 0))
        routes = [Route("/webhooks/{name}", self, methods=["POST"]), Route("/healthz", self._health)]
        self.app = Router(routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._webhook(Request(scope, receive))
        await response(scope, receive, send)

    async def _webhook(self, request: Request) -> Response:
        name = request.path_params["name"]
        try:
            events = await self._read(name, request)
            new = await self._store(events)
        except (Rejection, Refusal) as refusal:
            self.refusals[refusal.cause] += 1
            log.warning("refused a delivery to /webhooks/%.100s with %d: %s", name, refusal.status, refusal)
            return JSONResponse({"error": str(refusal)}, refusal.status)
        for event, is_new in zip(events, new, strict=True):
            if not is_new:
                log.info("event %s (%s): a duplicate", event.key, event.kind, extra={"key": event.key})
        answer = {"events": [event.key for event in events], "duplicate": not any(new)}
        return Response(msgspec.json.encode(answer), 202, media_type="application/json")

    async def _read(self, name: str, request: Request) -> list[Event]:
        if not (forge := self._destination.config.forges.get(name)):
            raise Rejection(404, "unknown_forge", "no forge has this name in the config")
        secrets, headers = self._secrets_of(name, forge), dict(request.headers.items())
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY:
            raise _too_large()
        receiving.precheck(forge, secrets, headers)
        chunks = await _body(request)

        def parse() -> list[Event]:
            return receiving.receive(name, forge, secrets, headers, b"".join(chunks))

        if sum(map(len, chunks)) <= LARGE_BODY:
            return parse()
        async with self._one_large:  # it takes up to a second, and a few times its size in memory
            return await asyncio.to_thread(parse)

    def _secrets_of(self, name: str, forge: ForgeConfig) -> list[str]:
        """Return the forge's secrets. They are read once for all requests in one turn of the event loop."""
        if name not in self._secrets:
            self._secrets[name] = _secrets(forge)
            asyncio.get_running_loop().call_soon(self._secrets.pop, name)
        return self._secrets[name]

    async def _store(self, events: list[Event]) -> list[bool]:
        try:
            return await self._commit.accept(events)
        except StorageError as error:
            raise Rejection(503, "storage", f"the event could not be stored: {error.public_cause}") from error

    async def _health(self, _request: Request) -> Response:
        if not self._diagnosis or self._diagnosis.done():  # anyone may ask, so all who ask at once share one thread
            self._diagnosis = asyncio.create_task(asyncio.to_thread(self._destination.diagnose))
        if fault := await asyncio.shield(self._diagnosis):
            return JSONResponse({"error": fault}, 503)
        return JSONResponse({"status": "ok"})


async def _body(request: Request) -> list[bytes]:
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BODY:
                raise _too_large()
    except ClientDisconnect:
        raise Rejection(400, "cut_short", "the body was cut short") from None
    return chunks


def _secrets(forge: ForgeConfig) -> list[str]:
    try:
        return forge.secrets()
    except ConfigError as error:
        log.error("%s", error)
        return []


def _too_large() -> Rejection:
    return Rejection(413, "too_large", f"the body is larger than the limit of {MAX_BODY >> 20} MiB")
