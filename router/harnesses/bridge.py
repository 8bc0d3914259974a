"""The small process beside an agent that serves its channel. `channel.py` describes the protocol.

The pane runs `python -m router.harnesses.bridge FOLDER`. That forks the bridge and then becomes the agent, so the
pane's process is the agent itself. There is one bridge for each agent: keep its imports few.
"""

import json
import os
import queue
import re
import signal
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn, Protocol

VERSION = 1
VARIABLE = "ROUTER_CHANNEL"  # names the socket, in an agent's environment
SOCKET, PLAN, STARTING, UNAVAILABLE = "socket", "launch.json", "starting", "unavailable"  # in a channel's folder
UNANSWERED = "unanswered"  # there too, from an agent's start until it first calls in
MAX_BYTES = 4 << 20  # of a call
MAX_PATH = 100  # bytes of a socket's path
SHORT_ROOT = Path("/var/tmp")  # for a socket whose path would be too long; unlike /tmp, no agent's sandbox may write it
START_TIMEOUT = 45.0
AGENT_TIMEOUT = 20.0
POLL_TIMEOUT = 25.0
RECEIPT_TIMEOUT = 60.0
SILENCE_TIMEOUT = 60.0  # without a poll, as when a mod was unloaded
SETTLED_KEPT = 100

Json = dict[str, Any]


class Driver(Protocol):
    """The part of a bridge that speaks to one kind of agent."""

    def call(self, verb: str, **fields: Any) -> Json:
        """Carry out `status`, `submit`, `interrupt` or `answer`. Raises OSError if the agent does not reply."""


class Bridge:
    """The receipts and requests of one agent process, and the rules that are the same for every kind of agent."""

    def __init__(self, hook: str, start_timeout: float) -> None:
        self.agent: Driver | None = None
        self.problem = ""  # why the channel is not to be used
        self.polled_at: float | None = None
        self._give_up_at = time.monotonic() + start_timeout
        self._hook = hook
        self._receipts: dict[str, Json] = {}
        self._requests: dict[str, Json] = {}
        self._in_flight, self._last_busy = "", 0.0
        self._acting = threading.Lock()  # one router's call at a time
        self._recording = threading.Condition()
        self._reports: queue.SimpleQueue[Json | None] = queue.SimpleQueue()

    # What a router calls.

    def status(self) -> Json:
        silent = time.monotonic() - (self.polled_at or time.monotonic()) > SILENCE_TIMEOUT
        if problem := self.problem or ("the agent has stopped calling in" if silent else ""):
            self._awaits_receipt("idle")
            return {"link": "unavailable", "reason": problem, "version": VERSION}
        if self.agent:
            seen = self.agent.call("status")
            if self._awaits_receipt(seen["state"]) and seen["state"] == "idle":
                seen["state"] = "working"
            return {"link": "ready", **seen, "version": VERSION}  # the agent may say that it is still starting
        if time.monotonic() < self._give_up_at:
            return {"link": "starting", "version": VERSION}
        return {"link": "unavailable", "reason": "the agent has not called in", "version": VERSION}

    def submit(self, id: str, text: str) -> Json:
        with self._acting:
            if id in self._receipts:
                return self._receipts[id]
            status = self.status()
            if not self.agent or status.get("state") != "idle" or status.get("stopped"):
                reason = "stopped by a person" if status.get("stopped") else status.get("state") or status["link"]
                return {"state": "refused", "reason": f"the agent is {reason}"}
            self._receipts[id] = {"state": "in-flight"}
            self._in_flight, self._last_busy = id, time.monotonic()
            self.agent.call("submit", id=id, text=text)
            return self._receipts[id]

    def receipt(self, id: str) -> Json:
        if id == self._in_flight:
            self.status()
        with self._acting:  # the entry also bars a submit that is still on its way from a router that died
            return self._receipts.setdefault(id, {"state": "unknown"})

    def interrupt(self) -> Json:
        return self.agent.call("interrupt") if self.agent else {"interrupted": False}

    def requests(self) -> Json:
        with self._recording:
            return {"requests": [dict(request) for request in self._requests.values()]}

    def answer(self, id: str, outcome: str, answers: list[str], reason: str) -> Json:
        with self._acting:
            request = self._requests.get(id)
            if not self.agent or not request or request.get("by"):
                return {"won": False}
            if problem := _misfit(request, outcome, answers):
                return {"invalid": problem}
            return self.agent.call("answer", id=id, outcome=outcome, answers=answers, reason=reason)

    # What the agent's side calls.

    def entered(self, id: str) -> None:
        self._settle_prompt(id, {"state": "entered"})

    def dropped(self, id: str, reason: str) -> None:
        self._settle_prompt(id, {"state": "dropped", "reason": reason})

    def asked(self, id: str, kind: str, text: str, questions: list[Json]) -> None:
        with self._recording:
            for old in [key for key, request in self._requests.items() if request.get("by")][:-SETTLED_KEPT]:
                del self._requests[old]
            self._requests[id] = {"id": id, "kind": kind, "text": text, "questions": questions, "at": time.time()}

    def settled(self, id: str, by: str, outcome: str, answers: list[str] | None = None) -> None:
        """Close a request. A later call may add the outcome, once the agent has shown it."""
        with self._recording:
            self._requests.get(id, {}).update(by=by, outcome=outcome, answers=answers or [])
            self._recording.notify_all()

    def hold(self, id: str) -> None:
        """Return when the request is settled, or after a while."""
        with self._recording:
            self._recording.wait_for(lambda: self._requests[id].get("by"), POLL_TIMEOUT)

    def report(self, **fields: Any) -> None:
        """Queue a `Report` for the activity file, with its time, since the agent's own hooks may overtake it."""
        self._reports.put({**fields, "at": time.time()})

    def write_reports(self) -> None:
        for report in iter(self._reports.get, None):
            with suppress(OSError, subprocess.SubprocessError):
                line = json.dumps({"router_report": report}).encode()
                subprocess.run(["/bin/sh", "-c", self._hook], input=line, timeout=30, check=False)

    def end_reports(self) -> None:
        self._reports.put(None)

    def _settle_prompt(self, id: str, receipt: Json) -> None:
        with self._recording:
            if self._receipts.get(id, {}).get("state") in ("in-flight", "unknown"):
                self._receipts[id] = receipt
            if self._in_flight == id:
                self._in_flight = ""

    def _awaits_receipt(self, state: str) -> bool:
        """Return True if a prompt is in flight. One that an idle agent never mentions again becomes unknown."""
        if state != "idle":
            self._last_busy = time.monotonic()
        elif self._in_flight and time.monotonic() - self._last_busy > RECEIPT_TIMEOUT:
            self._settle_prompt(self._in_flight, {"state": "unknown", "reason": "the agent gave no receipt"})
        return bool(self._in_flight)


def _misfit(request: Json, outcome: str, answers: list[str]) -> str:
    if request["kind"] == "permission":
        return "" if outcome in ("allow", "deny") else "a permission is answered with allow or deny"
    count = len(request["questions"])
    fits = outcome == "deny" or (outcome == "answered" and len(answers) == count and all(map(str.strip, answers)))
    return "" if fits else f"this request takes deny, or an answer to each of its questions ({count})"


class PollingAgent:
    """An agent whose mod or extension fetches our calls by long polling, and posts its replies."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._calls: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._waiting: dict[str, queue.SimpleQueue[Json]] = {}

    def call(self, verb: str, **fields: Any) -> Json:
        number = os.urandom(8).hex()
        self._waiting[number] = replies = queue.SimpleQueue[Json]()
        self._calls.put({"call": number, "verb": verb, **fields})
        try:
            reply = replies.get(timeout=AGENT_TIMEOUT)
        except queue.Empty:
            raise TimeoutError("the agent did not reply") from None
        finally:
            del self._waiting[number]
        if "error" in reply:
            raise OSError(reply["error"])
        return reply

    def next(self) -> Json:
        """Return the next call that somebody still waits for, or nothing after a while."""
        self._bridge.agent, self._bridge.polled_at = self, time.monotonic()
        with suppress(queue.Empty):
            while (call := self._calls.get(timeout=POLL_TIMEOUT))["call"] not in self._waiting:
                if call["verb"] == "submit":
                    self._bridge.dropped(call["id"], "the agent did not fetch it in time")
            return dict(call)
        return {}

    def reply(self, call: str, **fields: Any) -> None:
        if replies := self._waiting.get(call):
            replies.put(fields)


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64
    routes: dict[str, Callable[..., Json | None]]
    agent_pid: int


class _Handler(socketserver.StreamRequestHandler):
    """One HTTP POST for each connection. `http.server` would add half again to the bridge's memory."""

    server: _Server
    timeout = AGENT_TIMEOUT

    def handle(self) -> None:
        if os.getppid() != self.server.agent_pid:
            return
        try:
            reply = self._call() or {}
        except (OSError, ValueError, TypeError, LookupError, RecursionError) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        body = json.dumps(reply).encode()
        with suppress(OSError):
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )

    def _call(self) -> Json | None:
        path, size = self.rfile.readline(1024).split()[1].decode(), 0
        while header := self.rfile.readline(8192).strip().lower():
            if header.startswith(b"content-length:"):
                size = int(header.partition(b":")[2])
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"a call has 1 to {MAX_BYTES} bytes")
        fields = json.loads(self.rfile.read(size))
        return self.server.routes[path](**fields)


def main(folder: Path) -> NoReturn:
    plan = json.loads((folder / PLAN).read_bytes())
    try:
        argv = _start_channel(folder, plan)
    except (OSError, ImportError, subprocess.SubprocessError) as error:
        (folder / UNAVAILABLE).write_text(str(error), "utf-8")
        argv = plan["plain"]
    (folder / STARTING).unlink(missing_ok=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the agent would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def _start_channel(folder: Path, plan: Json) -> list[str]:
    """Fork the bridge, and return the agent's command."""
    if plan["version_command"]:
        _require_version(plan["version_command"], plan["min_version"])
    with ExitStack() as cleanup:
        socket = _place_socket(folder / SOCKET, cleanup)
        server = cleanup.enter_context(_Server(str(socket), _Handler))
        socket.chmod(0o600)
        server.agent_pid, codex = os.getpid(), None
        if plan["app_server"]:
            from router.harnesses.codex_bridge import AppServer

            codex = AppServer(plan["app_server"], folder)
            cleanup.callback(codex.stop)
        (folder / UNANSWERED).touch()
        if os.fork() == 0:
            try:
                with cleanup:
                    _detach(folder)
                    _serve(server, Bridge(plan["hook"], plan["start_timeout"]), codex.follow if codex else None)
            finally:
                os._exit(0)
        cleanup.pop_all()  # it is the bridge's now
    if codex:
        return [*plan["argv"], "--remote", f"unix://{codex.socket}"]
    os.environ[VARIABLE] = str(socket)
    return list(plan["argv"])


def _place_socket(file: Path, cleanup: ExitStack) -> Path:
    """Return where to listen: at `file`, or if that path is too long, at a short one to which `file` links."""
    file.unlink(missing_ok=True)
    if len(bytes(file)) <= MAX_PATH:
        return file
    short = SHORT_ROOT / f"router-{os.urandom(8).hex()}" / SOCKET
    short.parent.mkdir(mode=0o700)
    cleanup.callback(short.parent.rmdir)
    cleanup.callback(short.unlink, missing_ok=True)
    file.symlink_to(short)
    return short


def _require_version(command: list[str], minimum: list[int]) -> None:
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15, check=False).stdout
    found = re.search(rb"(\d+)\.(\d+)\.(\d+)", output)
    if not found or [int(part) for part in found.groups()] < minimum:
        raise OSError(f"the channel needs version {'.'.join(map(str, minimum))} of the agent, or a later one")


def _detach(folder: Path) -> None:
    """Leave the pane's terminal, so that its keys and its hang-up reach the agent alone."""
    os.setsid()
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open("bridge.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)


def _serve(server: _Server, bridge: Bridge, follow: Callable[[Bridge], None] | None) -> None:
    """Answer calls until the agent has ended."""
    calls: list[Callable[..., Json | None]]
    calls = [bridge.status, bridge.submit, bridge.receipt, bridge.interrupt, bridge.requests, bridge.answer]
    server.routes = {f"/{call.__name__}": call for call in calls}
    if follow:
        threading.Thread(target=follow, args=(bridge,), daemon=True).start()
    else:
        agent = PollingAgent(bridge)
        calls = [agent.next, agent.reply, bridge.entered, bridge.dropped, bridge.report]
        calls += [bridge.asked, bridge.hold, bridge.settled]
        server.routes |= {f"/agent/{call.__name__}": call for call in calls}
    reporter = threading.Thread(target=bridge.write_reports, daemon=True)
    reporter.start()
    server.timeout = 0.5
    answered = False
    while os.getppid() == server.agent_pid:
        server.handle_request()
        if bridge.agent and not answered:
            answered = True
            Path(UNANSWERED).unlink(missing_ok=True)
    bridge.end_reports()
    reporter.join(2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
