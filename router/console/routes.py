"""The types that pages and API routes share: a handler's request, and a route."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.responses import Response

from router.app import App
from router.errors import UsageError
from router.principals import Principal

T = TypeVar("T")


class PageRequest(NamedTuple):
    app: App
    principal: Principal
    query: QueryParams
    id: str  # the `{id}` in its path
    body: bytes

    def form(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UsageError(f"the body is not the JSON that this route takes: {error}") from None


Handler = Callable[[PageRequest], Response]


class Route(NamedTuple):
    path: str
    methods: Mapping[str, Handler]
    for_tester: bool = False  # only if its operations take the principal
