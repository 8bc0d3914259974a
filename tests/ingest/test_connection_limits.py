import asyncio

import uvicorn
from starlette.responses import Response

from router.ingest import connection_limits
from tests.support.ports import free_port


def test_only_a_request_that_takes_too_long_to_arrive_is_dropped(monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_SECONDS", 0.2)
    port, dropped = free_port(), asyncio.Event()

    async def app(scope, receive, send):
        await dropped.wait()
        await Response()(scope, receive, send)

    async def ask(request):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        status = await reader.readline()
        dropped.set()
        writer.close()
        return status.split()[1]

    async def both():
        server = uvicorn.Server(
            uvicorn.Config(
                app, port=port, http=connection_limits.ConnectionLimiter(), lifespan="off", log_config=None, ws="none"
            )
        )
        serving = asyncio.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.01)
        answers = await asyncio.gather(ask(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"), ask(b"GET / HTTP/1.1\r\nHo"))
        server.should_exit = True
        await serving
        return answers

    assert asyncio.run(both()) == [b"200", b"408"]
