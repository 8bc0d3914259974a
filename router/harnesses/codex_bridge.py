"""Codex's part of the bridge: it starts the app-server, and joins the pane's thread there as a second client."""

import ctypes
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, unix_connect

if TYPE_CHECKING:
    from router.harnesses.bridge import Bridge

START_TIMEOUT = 30.0
CALL_TIMEOUT = 20.0
_PR_SET_PDEATHSIG = 1
_UNWANTED = [
    *(f"item/{name}" for name in ("agentMessage/delta", "plan/delta", "commandExecution/outputDelta")),
    *(f"item/reasoning/{name}" for name in ("textDelta", "summaryTextDelta")),
    "turn/diff/updated",
]
_COMMAND, _FILES = "item/commandExecution/requestApproval", "item/fileChange/requestApproval"
_PERMISSIONS, _CHOICE = "item/permissions/requestApproval", "item/tool/requestUserInput"
_ELICITATION = "mcpServer/elicitation/request"
_BOOKKEEPING = {"threadId", "turnId", "itemId", "approvalId", "environmentId", "startedAtMs", "availableDecisions"}
_BOOKKEEPING |= {"commandActions", "proposedExecpolicyAmendment", "proposedNetworkPolicyAmendments", "requestedSchema"}

Json = dict[str, Any]


class Rejected(OSError):
    """The app-server answered a call with an error."""


class AppServer:
    """A running app-server, whose parent is the process that becomes the TUI."""

    def __init__(self, argv: list[str], folder: Path) -> None:
        self._link = folder / f"codex-{os.getpid()}"
        self._link.unlink(missing_ok=True)
        with (folder / "app-server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*argv, "--listen", f"unix://{self._link}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        deadline = time.monotonic() + START_TIMEOUT
        while not self._link.is_socket():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise OSError(f"Codex's app-server did not start; see {log.name}")
            time.sleep(0.02)
        self.socket = self._link.resolve()  # Codex keeps the socket itself under a short path

    def follow(self, bridge: "Bridge") -> None:
        try:
            with unix_connect(str(self.socket), compression=None, max_size=None, ping_interval=None) as connection:
                Codex(connection, bridge).run()
        except (OSError, WebSocketException, LookupError, TypeError, ValueError) as error:
            bridge.problem = f"the connection to Codex's app-server failed: {error!r}"

    def stop(self) -> None:
        """Kill it: when asked politely, it first finishes the turn, with nobody watching."""
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for file in (self._link.resolve(), self._link):
            file.unlink(missing_ok=True)


def _die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, in case the bridge is killed before it can end the server."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Codex:
    """Handles the server's messages and the bridge's calls in one thread, in the order in which they came."""

    def __init__(self, connection: ClientConnection, bridge: "Bridge") -> None:
        self._connection, self._bridge = connection, bridge
        self._inbox: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._waiting: dict[str, queue.SimpleQueue[Json]] = {}
        self._thread, self._joined = "", False
        self._in_pane = ""  # the thread to follow as soon as no prompt is in flight
        self._statuses: dict[str, str] = {}
        self._prompt, self._prompt_turn = "", ""  # the id in flight, and the turn that was given it
        self._changes: dict[str, object] = {}  # of each file change under way, by item
        self._open: dict[str, Json] = {}  # the server's requests, by our id for them
        self._answered_in_pane: dict[str, str] = {}  # our id, by the item that will show the outcome

    def run(self) -> None:
        threading.Thread(target=self._receive, daemon=True).start()
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED}
        self._rpc("initialize", clientInfo={"name": "router", "version": "1"}, capabilities=capabilities)
        self._send({"method": "initialized"})
        for thread in self._rpc("thread/loaded/list")["data"]:
            self._consider(thread, "idle")
        while True:
            self._catch_up()
            joining = not self._joined and (self._prompt or self._statuses.get(self._thread) == "active")
            with suppress(queue.Empty):
                self._handle(self._inbox.get(timeout=0.1 if joining else None))

    def call(self, verb: str, **fields: Any) -> Json:
        replies: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._inbox.put({"verb": verb, "fields": fields, "replies": replies})
        return _result(replies)

    # The connection.

    def _receive(self) -> None:
        with suppress(WebSocketException):
            for frame in self._connection:
                message = json.loads(frame)
                (self._inbox if "method" in message else self._waiting.pop(message["id"], self._inbox)).put(message)
        self._inbox.put({"method": "closed"})

    def _send(self, message: Json) -> None:
        self._connection.send(json.dumps(message))

    def _rpc(self, method: str, **params: Any) -> Json:
        number = os.urandom(8).hex()
        self._waiting[number] = replies = queue.SimpleQueue[Json]()
        self._send({"id": number, "method": method, "params": params})
        return _result(replies)

    def _handle(self, message: Json) -> None:
        match message:
            case {"verb": verb, "fields": fields, "replies": replies}:
                try:
                    replies.put({"result": getattr(self, f"_{verb}")(**fields)})
                except OSError as error:
                    replies.put({"error": {"message": str(error)}})
            case {"method": "closed"}:
                raise ConnectionError("it was closed")
            case {"id": _, "method": _}:
                self._ask(message)
            case {"method": method, "params": params}:
                with suppress(Rejected, TimeoutError):
                    self._notice(method, params)

    def _notice(self, method: str, params: Json) -> None:
        match method, params:
            case "thread/started", {"thread": {"id": thread, "status": {"type": status}}}:
                self._consider(thread, status)
            case "thread/status/changed", {"threadId": thread, "status": {"type": status}}:
                self._consider(thread, status)
            case "item/started", {"item": {"type": "fileChange", "id": item, "changes": changes}}:
                self._changes[item] = changes
            case "item/completed", {"item": item}:
                self._item_completed(item)
            case "turn/completed", {"threadId": self._thread, "turn": turn}:
                self._turn_completed(turn)
            case "serverRequest/resolved", {"requestId": number}:
                self._resolved(number)

    # The pane's thread.

    def _consider(self, thread_id: str, status: str) -> None:
        """Note the thread that the pane opened or started a turn in last, as after `/new`. A subagent's is not it."""
        before, self._statuses[thread_id] = self._statuses.get(thread_id, "notLoaded"), status
        opened = before == "notLoaded" != status
        if opened or (before != "active" == status and not (self._prompt and thread_id == self._thread)):
            thread = self._rpc("thread/read", threadId=thread_id)["thread"]
            if not thread.get("parentThreadId") and not thread.get("ephemeral"):
                self._in_pane = thread_id

    def _catch_up(self) -> None:
        """Subscribe to the thread, which is refused until its first turn is stored, and read what was missed."""
        if self._in_pane != self._thread and not self._prompt:
            if self._joined:
                with suppress(Rejected, TimeoutError):
                    self._rpc("thread/unsubscribe", threadId=self._thread)
            self._thread, self._joined, self._bridge.agent = self._in_pane, False, self
        if self._joined or not self._thread:
            return
        with suppress(Rejected, TimeoutError):
            self._rpc("thread/resume", threadId=self._thread, excludeTurns=True)
            self._joined = True
            if turn := self._prompt and self._latest_turn("full"):
                for item in turn["items"]:
                    self._item_completed(item)
                if turn["status"] != "inProgress" and self._status()["state"] == "idle":
                    self._turn_completed(turn)

    def _latest_turn(self, items: str) -> Json:
        return next(iter(self._rpc("thread/turns/list", threadId=self._thread, limit=1, itemsView=items)["data"]), {})

    def _item_completed(self, item: Json) -> None:
        self._changes.pop(item["id"], None)
        if self._prompt and item.get("clientId") == self._prompt:
            self._bridge.entered(self._prompt)
            self._prompt = ""
        if request := self._answered_in_pane.pop(item["id"], ""):
            self._bridge.settled(request, "pane", "deny" if item.get("status") == "declined" else "allow")

    def _turn_completed(self, turn: Json) -> None:
        if self._prompt and turn["id"] == self._prompt_turn:
            self._bridge.dropped(self._prompt, "its turn ended before it entered")
            self._prompt = ""
        error = turn.get("error") or {}
        code = json.dumps(error["codexErrorInfo"]) if error.get("codexErrorInfo") else ""
        self._bridge.report(state="idle", error=error.get("message", ""), error_code=code)

    # The bridge's calls.

    def _status(self) -> Json:
        status = self._rpc("thread/read", threadId=self._thread)["thread"]["status"]
        active = "needs-input" if status.get("activeFlags") else "working"
        return {"state": active if status["type"] == "active" else "idle"}

    def _submit(self, id: str, text: str) -> Json:
        self._prompt, content = id, [{"type": "text", "text": text}]
        try:
            started = self._rpc("turn/start", threadId=self._thread, input=content, clientUserMessageId=id)
            self._prompt_turn = started["turn"]["id"]
        except Rejected as error:
            self._prompt = ""
            self._bridge.dropped(id, str(error))
        return {}

    def _interrupt(self) -> Json:
        with suppress(Rejected):  # the turn has just ended
            if (turn := self._latest_turn("notLoaded")).get("status") == "inProgress":
                self._rpc("turn/interrupt", threadId=self._thread, turnId=turn["id"])
                return {"interrupted": True}
        return {"interrupted": False}

    def _answer(self, id: str, outcome: str, answers: list[str], reason: str) -> Json:
        if not (request := self._open.pop(id, None)):
            return {"won": False}
        self._bridge.report(state="working")
        self._send({"id": request["id"], "result": _response(request, outcome == "allow", answers)})
        self._bridge.settled(id, "router", outcome, answers)
        return {"won": True}

    # The server's requests.

    def _ask(self, request: Json) -> None:
        """Expose a request that we know how to answer. Any other is left to the pane."""
        method, params, id = request["method"], request["params"], os.urandom(8).hex()
        if any(request["id"] == known["id"] for known in self._open.values()):
            return
        if method == _FILES and params["itemId"] not in self._changes:
            return  # nobody is to allow what we cannot show
        if method == _CHOICE and not any(question.get("isSecret") for question in params["questions"]):
            questions = [{"text": one["question"], "options": one.get("options") or []} for one in params["questions"]]
            self._bridge.asked(id, "choice", "\n".join(question["text"] for question in questions), questions)
        elif title := _permission_title(method, params):
            details = {**params, "changes": self._changes.get(params.get("itemId"))}
            shown = {name: value for name, value in details.items() if value and name not in _BOOKKEEPING}
            self._bridge.asked(id, "permission", f"{title}\n{json.dumps(shown, indent=2, ensure_ascii=False)}", [])
        else:
            return
        self._open[id] = request

    def _resolved(self, number: object) -> None:
        for id in [id for id, request in self._open.items() if request["id"] == number]:
            request = self._open.pop(id)
            self._bridge.settled(id, "pane", "withdrawn")
            if request["method"] in (_COMMAND, _FILES):
                self._answered_in_pane[request["params"]["itemId"]] = id
            if self._status()["state"] == "working":
                self._bridge.report(state="working")


def _result(replies: "queue.SimpleQueue[Json]") -> Json:
    try:
        reply = replies.get(timeout=CALL_TIMEOUT)
    except queue.Empty:
        raise TimeoutError("Codex's app-server did not reply") from None
    if "error" in reply:
        raise Rejected(reply["error"]["message"])
    return dict(reply["result"])


def _permission_title(method: str, params: Json) -> str:
    if method == _ELICITATION and (params.get("_meta") or {}).get("codex_approval_kind") == "mcp_tool_call":
        return "Call an MCP tool"
    return {_COMMAND: "Run a command", _FILES: "Change files", _PERMISSIONS: "Grant permissions"}.get(method, "")


def _response(request: Json, allowed: bool, answers: list[str]) -> Json:
    """Build the answer to one request. None of these allows anything beyond the present turn."""
    method, params = request["method"], request["params"]
    if method == _CHOICE:
        pairs = zip(params["questions"], answers, strict=False)
        return {"answers": {question["id"]: {"answers": [answer]} for question, answer in pairs}}
    if method == _PERMISSIONS:
        return {"permissions": params["permissions"] if allowed else {}, "scope": "turn"}
    return {"action" if method == _ELICITATION else "decision": "accept" if allowed else "decline"}
