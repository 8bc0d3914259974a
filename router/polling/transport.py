"""One request to a forge: bounded in time and size, within its rate limit, and with the token kept to its host."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

import httpx
import msgspec

from router.config.settings import Forge
from router.errors import ConfigError
from router.polling.clock import ForgeClock
from router.polling.errors import ForgeError
from router.polling.limits import Limits, remaining
from router.text import one_line

TIMEOUT = 30.0
MAX_BODY = 64 * 2**20
_MAX_REDIRECTS = 5
_LOG_END = 256 * 2**10
_ADVICE = {
    401: "the token is wrong or has expired",
    403: "the token lacks a permission",
    404: "it does not exist, or the token cannot see it",
}


class Answer(NamedTuple):
    reply: httpx.Response
    body: bytes


class Transport:
    def __init__(self, name: str, forge: Forge, limits: Limits) -> None:
        self.name, self.forge, self._limits = name, forge, limits
        self._credentials = _credentials(name, forge)
        self._http = _client()
        self.deadline = float("inf")  # for all requests together, by `time.monotonic`
        self.clock: ForgeClock | None = None  # from the first reply since it was cleared
        self.redirected = False
        self.requests_left: int | None = None

    def close(self) -> None:
        self._http.close()

    @property
    def forge_clock(self) -> ForgeClock:
        assert self.clock, "a reply has come by now"
        return self.clock

    def is_home(self, url: httpx.URL) -> bool:
        home = httpx.URL(self.forge.api)
        return (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port)

    def request(self, method: str, url: str, *, json: object = None, etag: str = "", log: bool = False) -> Answer:
        """Only a log may lie on another host, which gets no token; and only a log's end is kept."""
        try:
            target = httpx.URL(url)
            for _ in range(_MAX_REDIRECTS):
                answer = self._exchange(method, target, json, etag, log)
                if not answer.reply.has_redirect_location:
                    return answer
                target, self.redirected = target.join(answer.reply.headers["location"]), True
                if not (log or self.is_home(target)):
                    place = one_line(f"{target.scheme}://{target.netloc.decode()}", 100)
                    raise ForgeError(f"the API redirects to {place}; if that is your forge, put it in the config")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ForgeError(f"no answer from {self.forge.api}: {one_line(str(error) or 'timed out', 200)}") from None
        raise ForgeError("the API redirects in a circle")

    def _exchange(self, method: str, url: httpx.URL, json: object, etag: str, log: bool) -> Answer:
        budget = f"{self.name}/graphql" if url.path.endswith("/graphql") and method == "POST" else self.name
        self._limits.check(budget)
        headers = (self._credentials if self.is_home(url) else {}) | ({"If-None-Match": etag} if etag else {})
        deadline, asked = min(self.deadline, time.monotonic() + 2 * TIMEOUT), time.time()
        with self._http.stream(method, url, headers=headers, json=json, timeout=_time_left(deadline)) as reply:
            self.clock = self.clock or ForgeClock.read(reply.headers.get("date", ""), asked, time.time())
            body = _read(reply, deadline, log)
        complaint = _complaint(body) if reply.is_error else ""
        if self.is_home(url):
            self.requests_left = remaining(reply.headers)
            self._limits.note(budget, reply, complaint)
        if reply.is_error:
            advice = _ADVICE.get(reply.status_code, "")
            said = f"{method} {url.path} answered {reply.status_code} {complaint or reply.reason_phrase}"
            raise ForgeError(one_line(f"{said} ({advice})" if advice else said), reply.status_code)
        return Answer(reply, body)


def _client() -> httpx.Client:
    try:
        return httpx.Client(headers={"User-Agent": "forge-router"})
    except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
        cause = one_line(str(error), 200)
        raise ForgeError(f"the environment's proxy or certificate settings cannot be used: {cause}") from None


def _credentials(name: str, forge: Forge) -> dict[str, str]:
    try:
        token = forge.token()
    except ConfigError as error:
        raise ForgeError(str(error)) from None
    if not token:
        unset = f"${forge.token_env} is not set here; " if forge.token_env else ""
        advice = f"put one in {forge.token_file}" if forge.token_file else f"set forges.{name}.token_file"
        raise ForgeError(f"there is no token: {unset}{advice}")
    if not re.fullmatch(r"[!-~]+", token):  # httpx would quote it in its own error
        raise ForgeError("the token must be one word of ASCII characters")
    if forge.kind == "gitlab":
        return {"PRIVATE-TOKEN": token}
    return {"Authorization": f"{'Bearer' if forge.kind == 'github' else 'token'} {token}"}


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise httpx.TimeoutException("timed out")
    return min(left, TIMEOUT)


def _read(reply: httpx.Response, deadline: float, log: bool) -> bytes:
    body = bytearray()
    for chunk in reply.iter_bytes():
        body += chunk
        if log:
            del body[:-_LOG_END]
        if len(body) > MAX_BODY:
            raise ForgeError(f"the answer to {reply.url.path} is over {MAX_BODY // 2**20} MiB")
        _time_left(deadline)
    return bytes(body)


class _Complaint(msgspec.Struct):
    message: object = None
    error: object = None


def _complaint(body: bytes) -> str:
    with suppress(ValueError, RecursionError):
        said = msgspec.json.decode(body, type=_Complaint)
        return one_line(str(said.message or said.error or ""), 200)
    return ""
