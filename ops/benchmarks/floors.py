"""The least that could do each job."""

import json
import os
import sys


def dump(folder):
    records = []
    for name in sorted(os.listdir(folder)):  # noqa: PTH208
        if name.endswith(".json"):
            with open(f"{folder}/{name}", "rb") as file:  # noqa: PTH123
                records.append(json.loads(file.read()))
    sys.stdout.write(json.dumps(records))


def paster(socket):
    import asyncio
    from collections import defaultdict

    turns = defaultdict(asyncio.Lock)

    async def paste(body):
        payload = json.loads(body)
        name, pane = str(payload["comment"]["id"]), f"=issue-{payload['issue']['number']}:"
        chained = ["set-buffer", "-b", name, f"> {payload['comment']['body']}", ";"]
        chained += ["paste-buffer", "-p", "-d", "-b", name, "-t", pane, ";", "send-keys", "-t", pane, "Enter"]
        async with turns[pane]:
            await (await asyncio.create_subprocess_exec("tmux", "-S", socket, *chained)).wait()

    return paste


def storer(path):
    """It reads two fields, and commits them under a unique key, one commit for the requests that arrive together."""
    import asyncio
    import sqlite3

    import msgspec

    shape = msgspec.defstruct("Hook", [("comment", msgspec.defstruct("Comment", [("id", int), ("body", str)]))])
    db, waiting = sqlite3.connect(path), []
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (key UNIQUE, body)")

    def commit():
        with db:
            db.executemany("INSERT INTO events VALUES (?, ?)", [row for row, _ in waiting])
        while waiting:
            waiting.pop()[1].set_result(None)

    async def store(body):
        comment, loop = msgspec.json.decode(body, type=shape).comment, asyncio.get_running_loop()
        if not waiting:
            loop.call_soon(commit)
        waiting.append(((comment.id, comment.body), stored := loop.create_future()))
        await stored

    return store


def serve(port, work):
    import hmac

    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    async def hook(request):
        body = await request.body()
        signature = hmac.digest(b"s3cret", body, "sha256").hex()
        if not hmac.compare_digest(request.headers["x-hub-signature-256"], f"sha256={signature}"):
            return Response(status_code=401)
        if work:
            await work(body)
        return Response(status_code=202)

    app = Starlette(routes=[Route("/webhooks/github", hook, methods=["POST"])])
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", access_log=False, log_level="error")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["dump", folder]:
            dump(folder)
        case ["signature", port]:
            serve(port, None)
        case ["store", port, path]:
            serve(port, storer(path))
        case ["paste", port, socket]:
            serve(port, paster(socket))
