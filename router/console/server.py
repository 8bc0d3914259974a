"""One listener of the console. Every request passes the same checks, in the same order, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from registry import NoRecord, StoreError
from router.app import App
from router.console import api, pages
from router.console.auth import HEADERS, Authenticator, Denied
from router.console.routes import PageRequest, Route
from router.errors import RouterError, StorageError, UsageError, Wait
from router.principals import NotFound, TesterRefused, require_human

MAX_BODY = 128 << 10
BODY_TIMEOUT = 10
WORKERS = 8  # for each listener, so that a busy tester holds up neither the human nor a webhook
_ROUTES = [(compile_path(route.path)[0], route) for route in (*pages.ROUTES, *api.ROUTES)]
_STATUSES: list[tuple[tuple[type[Exception], ...], int, str]] = [
    ((TesterRefused,), 403, "tester-refused"),
    ((NotFound, NoRecord), 404, "not-found"),
    ((UsageError,), 400, "bad-request"),
    ((StorageError, StoreError, Wait, OSError), 503, "unavailable"),
    ((RouterError,), 409, "refused"),
]


class ConsoleServer:
    def __init__(self, current_app: Callable[[], App], auth: Authenticator) -> None:
        self._current_app = current_app  # returns a new App after each reload
        self._auth = auth
        self._workers = ThreadPoolExecutor(WORKERS, f"console-{auth.principal}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, run = Request(scope, receive), asyncio.get_running_loop().run_in_executor
        try:
            answer = await run(self._workers, self._admit, request)
            response = await run(self._workers, answer, await _body(request))
        except (Denied, RouterError, StoreError, Wait, OSError) as error:
            response = await run(self._workers, self._refusal, request, _as_denial(error))
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        await response(scope, receive, send)

    def _admit(self, request: Request) -> Callable[[bytes], Response]:
        """Check the request, and return the function that answers it once its body has been read."""
        app, auth, endpoint = self._current_app(), self._auth, (request.method, request.scope["path"])
        auth.check_address(request)
        if endpoint == ("GET", "/signin"):
            return lambda _: auth.sign_in(app.inbox, request)
        auth.check_signed_in(app.inbox, request)
        if endpoint == ("POST", "/api/signout"):
            auth.check_write(request)
            return lambda _: auth.sign_out(app.inbox, request)
        route, path_id = _find(request.scope["path"])
        if not route.for_tester:
            require_human(auth.principal)
        if not (handler := route.methods.get(request.method)):
            raise Denied(405, "bad-method", f"this takes {' or '.join(route.methods)}", allow=", ".join(route.methods))
        if request.method != "GET":
            auth.check_write(request)
        return lambda body: handler(PageRequest(app, auth.principal, request.query_params, path_id, body))

    def _refusal(self, request: Request, denial: Denied) -> Response:
        if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/"):
            return pages.refusal(self._auth.principal, denial)
        return JSONResponse({"error": denial.cause, "message": str(denial)}, denial.status, denial.headers)


def _find(path: str) -> tuple[Route, str]:
    for pattern, route in _ROUTES:
        if match := pattern.match(path):
            return route, match.groupdict().get("id", "")
    raise NotFound("there is no such page")


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_BODY:
                    raise Denied(413, "too-large", f"the body is larger than the limit of {MAX_BODY >> 10} KiB")
    except (TimeoutError, ClientDisconnect):
        raise Denied(408, "too-slow", f"the body did not arrive within {BODY_TIMEOUT} s") from None
    return body


def _as_denial(error: Exception) -> Denied:
    if isinstance(error, Denied):
        return error
    return next(Denied(status, cause, str(error)) for kinds, status, cause in _STATUSES if isinstance(error, kinds))
