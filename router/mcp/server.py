"""The server on standard input and output: a thread for each call, with progress and cancelling."""

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from router.home import Home
from router.mcp import tools
from router.operations import toolbox

CALLS_AT_ONCE = 64
_INSTRUCTIONS = """\
Hand parts of your work to child agents, and steer them. You may act only on your own descendants. A call that changes \
something may wait until a person approves it."""


def serve(home: Home) -> None:
    """Until the client hangs up."""
    asyncio.run(_Connection(home).run())


class _Connection:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._hung_up = False
        self._room = asyncio.Semaphore(CALLS_AT_ONCE)
        self._in_order = asyncio.Lock()  # first come, first served

    async def run(self) -> None:
        handlers: dict[str, Any] = {"on_list_tools": self._list_tools, "on_call_tool": self._call_tool}
        server = Server("router", instructions=_INSTRUCTIONS, **handlers)
        relay, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()
        async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as group:
            group.start_soon(self._relay, incoming, relay)
            await server.run(relayed, outgoing, server.create_initialization_options())

    async def _relay(self, incoming: Any, relay: Any) -> None:
        """The SDK cancels every call when the client goes. That must not withdraw what waits for approval."""
        async with incoming, relay:
            async for message in incoming:
                await relay.send(message)
            self._hung_up = True

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tools.describe(verb) for verb in toolbox.VERBS])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, arguments, cancelled = params.name, params.arguments or {}, threading.Event()
        loop, steps = asyncio.get_running_loop(), itertools.count(1)

        def progress(news: str) -> None:
            if not (cancelled.is_set() or self._hung_up):
                asyncio.run_coroutine_threadsafe(context.session.report_progress(next(steps), None, news), loop)

        work = partial(tools.call, self._home, name, arguments, cancelled.is_set, progress)
        try:
            async with self._in_order if tools.keeps_order(name, arguments) else nullcontext(), self._room:
                return await _in_thread(work)
        finally:
            if not self._hung_up:
                cancelled.set()


async def _in_thread(work: Callable[[], types.CallToolResult]) -> types.CallToolResult:
    """Not in a pool's thread, which would keep the process alive for a call that waits."""
    result: Future[types.CallToolResult] = Future()
    result.set_running_or_notify_cancel()
    threading.Thread(target=lambda: result.set_result(work()), daemon=True).start()
    return await asyncio.wrap_future(result)
