"""The server on standard input and output: a thread for each call, with progress and cancelling."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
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
from router.operations.coordinating import toolbox
from router.operations.coordinating.verbs import Call

CALLS_AT_ONCE = 64
_INSTRUCTIONS = """\
Hand parts of your work to child agents, and steer them. You may act only on your own descendants. A call that changes \
something may wait until a person approves it."""


def serve(home: Home) -> None:
    """Until the client hangs up, and what was running has come to a clean stop."""
    with ThreadPoolExecutor(CALLS_AT_ONCE, "call") as pool:
        asyncio.run(_Connection(home, pool).run())


class _Connection:
    def __init__(self, home: Home, pool: ThreadPoolExecutor) -> None:
        self._home, self._pool = home, pool
        self._hung_up = False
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
            if not cancelled.is_set():
                asyncio.run_coroutine_threadsafe(context.session.report_progress(next(steps), None, news), loop)

        calling = partial(Call, cancelled=cancelled.is_set, progress=progress, hung_up=lambda: self._hung_up)
        try:
            async with self._in_order if tools.keeps_order(name, arguments) else nullcontext():
                return await loop.run_in_executor(self._pool, tools.call, self._home, name, arguments, calling)
        finally:
            cancelled.set()
