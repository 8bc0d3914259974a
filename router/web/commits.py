"""Lets the requests that arrive together share one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice

from router.events import Event

Accept = Callable[[Sequence[Event]], Awaitable[list[bool]]]


class GroupCommit:
    def __init__(self, accept: Accept) -> None:
        self._accept = accept
        self._waiting: list[tuple[Sequence[Event], asyncio.Future[list[bool]]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def accept(self, events: Sequence[Event]) -> list[bool]:
        """Returns once the events are on disk, saying of each whether it is new."""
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
                new = iter(await self._accept([event for events, _ in group for event in events]))
            except Exception as error:  # noqa: BLE001 (raised again in each request)
                for _, stored in group:
                    if not stored.cancelled():
                        stored.set_exception(error)
                continue
            for events, stored in group:
                theirs = list(islice(new, len(events)))
                if not stored.cancelled():
                    stored.set_result(theirs)
