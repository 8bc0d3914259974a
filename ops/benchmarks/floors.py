"""The least that could do each job. `python floors.py signature PORT`, `paste PORT SOCKET` or `dump FOLDER`."""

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


def serve(port, socket=None):
    import asyncio
    import hmac
    from collections import defaultdict

    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    turns = defaultdict(asyncio.Lock)

    async def paste(payload):
        name, pane = str(payload["comment"]["id"]), f"=issue-{payload['issue']['number']}:"
        chained = ["set-buffer", "-b", name, f"> {payload['comment']['body']}", ";"]
        chained += ["paste-buffer", "-p", "-d", "-b", name, "-t", pane, ";", "send-keys", "-t", pane, "Enter"]
        async with turns[pane]:
            await (await asyncio.create_subprocess_exec("tmux", "-S", socket, *chained)).wait()

    async def hook(request):
        body = await request.body()
        if not hmac.compare_digest(
            request.headers["x-hub-signature-256"][7:], hmac.digest(b"s3cret", body, "sha256").hex()
        ):
            return Response(status_code=401)
        if socket:
            await paste(json.loads(body))
        return Response(status_code=202)

    app = Starlette(routes=[Route("/webhooks/github", hook, methods=["POST"])])
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", access_log=False, log_level="error")


if __name__ == "__main__":
    (dump if sys.argv[1] == "dump" else serve)(*sys.argv[2:])
