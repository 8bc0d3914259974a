import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from router.config import Address
from router.console import pages
from router.console.auth import Authenticator
from router.console.server import ConsoleServer


def test_a_busy_tester_holds_up_neither_the_human_nor_the_event_loop(monkeypatch):
    released, drawn_on, refusal = threading.Event(), set(), pages.refusal
    monkeypatch.setattr(pages, "refusal", lambda *given: drawn_on.add(threading.get_ident()) or refusal(*given))
    tester = ConsoleServer(released.wait, Authenticator("tester", Address("127.0.0.1", 1)))
    human = ConsoleServer(lambda: None, Authenticator("human", Address("127.0.0.1", 2)))

    async def ask(console):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(console)) as client:
            return (await client.get("http://another.name/", headers={"accept": "text/html"})).status_code

    async def crowd():
        stuck = asyncio.gather(*(ask(tester) for _ in range(50)))
        try:
            assert await asyncio.wait_for(asyncio.create_task(ask(human)), 20) == 403
        finally:
            released.set()
        assert set(await stuck) == {403}
        assert drawn_on and threading.get_ident() not in drawn_on

    with ThreadPoolExecutor() as aside:  # Playwright may hold this thread's event loop
        aside.submit(asyncio.run, crowd()).result()
