"""What the stand-ins for GitHub and GitLab share: a loopback server with a clock, a request log and faults."""

import itertools
import json
import re
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

TOKEN = "stand-in-token"


def answer(status=200, body=None, **headers):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return SimpleNamespace(status=status, body=raw, headers={k.replace("_", "-"): str(v) for k, v in headers.items()})


class StandIn:
    """Serves `routes`, pairs of a pattern for `METHOD /path` and a function of the request and the pattern's groups."""

    def __init__(self, tls=None):
        self.routes, self.requests, self._faults = [], [], []
        self.offset = 0  # of its clock from the real one
        self.ids = itertools.count(1001)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def time(self):
        return time.time() + self.offset

    def now(self):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.time()))

    def fail(self, pattern, reply, times=1):
        """Answer so to the next requests whose URL matches. A function is called, and may give None to go on."""
        self._faults.append(SimpleNamespace(pattern=pattern, reply=reply, times=times))

    def lose_answer(self, method, pattern):
        """Do what the next such request asks, and then answer as a proxy does that has given up waiting."""

        def lose(request):
            if request.method != method:
                fault.times += 1
                return None
            self.handle(request)
            return answer(504, b"")

        self._faults.append(fault := SimpleNamespace(pattern=pattern, reply=lose, times=1))

    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def mend(self):
        self._faults.clear()

    def asked(self, pattern=""):
        return [request for request in self.requests if re.search(pattern, request.url)]

    def serve(self, request):
        self.requests.append(request)
        reply = self._fault(request) or self.handle(request)
        request.status = reply.status
        return reply

    def handle(self, request):
        for pattern, route in self.routes:
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                reply = route(request, *match.groups())
                return reply if isinstance(reply, SimpleNamespace) else answer(200, reply)
        return answer(404, {"message": "Not Found"})

    def page(self, request, entries, default, within=None):
        size, number = min(int(request.query.get("per_page", default)), 100), int(request.query.get("page", 1))
        shown = entries[(number - 1) * size : number * size]
        reply = answer(200, {"total_count": len(entries), within: shown} if within else shown)
        if number * size < len(entries):
            following = f"{self.url}{request.path}?{urlencode(request.query | {'page': number + 1})}"
            reply.headers["Link"] = f'<{following}>; rel="next"'
        return reply

    def _fault(self, request):
        for fault in self._faults:
            if fault.times and re.search(fault.pattern, request.url):
                fault.times -= 1
                return fault.reply(request) if callable(fault.reply) else fault.reply
        return None


def post_hook(url, body, headers):
    reply = httpx.post(url, content=body, headers={"Content-Type": "application/json", **headers}, trust_env=False)
    assert reply.is_success, reply.text


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        target, raw = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, url=self.path, path=target.path, headers=self.headers)
        request.query, request.json, request.status = dict(parse_qsl(target.query)), json.loads(raw or "null"), 0
        stand_in, request.raw = self.server.stand_in, raw
        reply = stand_in.serve(request)
        self.send_response_only(reply.status)
        for name, value in {"Date": formatdate(stand_in.time(), usegmt=True), **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client gave up, or was killed
            self.close_connection = True
