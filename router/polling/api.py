"""Typed reads of a forge's API: every page, and a conditional request wherever an earlier reply is kept."""

import logging
import time
import zlib
from collections.abc import Iterator
from typing import TypeVar

import httpx
import msgspec
from msgspec import Raw, Struct

from router.polling.errors import GONE, NOT_OFFERED, ForgeError, tolerating
from router.polling.transport import Answer, Transport
from router.text import one_line

T = TypeVar("T")
Query = str | int

MAX_PAGES = 2000
_REFUSAL_LASTS = 3600

log = logging.getLogger(__name__)


class Reply(Struct, frozen=True, omit_defaults=True):
    """Kept whole, so that a 304 reads just as the 200 did."""

    etag: str = ""
    packed: bytes = b""
    next: str = ""
    refused_at: float = 0


class Api:
    def __init__(self, transport: Transport, kept: dict[str, Reply] | None = None) -> None:
        self.transport = transport
        self.kept = kept or {}
        self.replies: dict[str, Reply] = {}  # those worth keeping, by URL

    def get(self, url: str, shape: type[T]) -> T:
        return _decode(url, self._fetch(url)[0], shape)

    def send(self, method: str, url: str, body: object = None) -> None:
        self.transport.request(method, url, json=body)

    def post(self, url: str, body: object, shape: type[T]) -> T:
        return _decode(url, self.transport.request("POST", url, json=body).body, shape)

    def log_end(self, url: str) -> str:
        return self.transport.request("GET", url, log=True).body.decode(errors="replace")

    def pages(self, url: str, shape: type[T], *, within: str = "", **query: Query) -> Iterator[T]:
        """The entries of a list, which may lie `within` a field. A page is asked for only when it is reached."""
        url, count = str(httpx.URL(url, params=query)), 0
        for _ in range(MAX_PAGES):
            body, following, total = self._fetch(url)
            if within:
                body = bytes(_decode(url, body, dict[str, Raw]).get(within, b"null"))
            entries = [] if body.strip() == b"null" else _decode(url, body, list[Raw])
            yield from _readable(url, entries, shape)
            count += len(entries)
            # Some of Gitea's lists have a count and no Link. A full last page keeps its ETag when another follows.
            may_be_stale = url in self.replies and len(entries) == query.get("per_page")
            if not following and entries and (count < total or may_be_stale):
                following = _turned(url)
            if not (url := following):
                return
        raise ForgeError(f"a list has more than {MAX_PAGES} pages")

    def _fetch(self, url: str) -> tuple[bytes, str, int]:
        kept = self.replies.get(url) or self.kept.get(url) or Reply()
        answer = self.transport.request("GET", url, etag=kept.etag)
        if answer.reply.status_code == 304 and kept.etag:
            self.replies[url] = kept
            return zlib.decompress(kept.packed), kept.next, 0
        following, total = self._following(url, answer), answer.reply.headers.get("x-total-count", "")
        if (etag := answer.reply.headers.get("etag", "")) and answer.body:
            self.replies[url] = Reply(etag, zlib.compress(answer.body), following)
        return answer.body, following, int(total) if total.isdecimal() else 0

    def _following(self, url: str, answer: Answer) -> str:
        asked = httpx.URL(url)
        if link := answer.reply.links.get("next", {}).get("url"):
            try:
                target = asked.join(link)
            except httpx.InvalidURL:
                raise ForgeError(f"the answer to {asked.path} has an unreadable Link") from None
            # A forge behind a proxy links to its public name. We take the page from there, but never the host.
            return str(target if self.transport.is_home(target) else asked.copy_with(query=target.query))
        page = answer.reply.headers.get("x-next-page")
        return str(asked.copy_set_param("page", page)) if page else ""

    def pages_if_there(self, url: str, shape: type[T], **query: Query) -> list[T]:
        """For a list whose absence must not take the comments of its item with it."""
        with tolerating(*GONE):
            return list(self.pages(url, shape, within="", **query))
        return []

    def pages_if_offered(self, url: str, shape: type[T], *, within: str, **query: Query) -> list[T] | None:
        """None if we may not read this. The refusal is kept, as asking again would use up the rate limit."""
        kept = self.kept.get(url)
        if not (kept and abs(time.time() - kept.refused_at) < _REFUSAL_LASTS):
            with tolerating(*NOT_OFFERED):
                return list(self.pages(url, shape, within=within, **query))
            kept = Reply(refused_at=time.time())
        self.replies[url] = kept
        return None


def _turned(url: str) -> str:
    asked = httpx.URL(url)
    return str(asked.copy_set_param("page", int(asked.params.get("page", 1)) + 1))


def _decode(url: str, body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError) as error:
        cause = one_line(str(error), 200) if body else "it is empty"
        raise ForgeError(f"the answer to {httpx.URL(url).path} cannot be read: {cause}") from None


def _readable(url: str, entries: list[Raw], shape: type[T]) -> Iterator[T]:
    for entry in entries:
        try:
            yield _decode(url, bytes(entry), shape)
        except ForgeError as error:
            log.warning("one entry is skipped: %s", error)
