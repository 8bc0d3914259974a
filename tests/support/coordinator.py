"""A coordinator's calls: by the SDK's own client to a real `router mcp`, or within this process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from registry import Record, Ref, Store, StoreError
from router.app import App
from router.coordinator import approvals, calls, tools
from router.coordinator.verbs import Call
from router.errors import RouterError
from router.home import Home
from router.operations import callers
from tests.support import payloads
from tests.support.seat import ROUTER
from tests.support.waiting import until

LEAD = payloads.ref(15)


def pane_environment(seat, pane):
    """What tmux gives a process in this pane."""
    return {"TMUX": f"{seat.tmux.socket},{seat.tmux.pid},0", "TMUX_PANE": pane}


class Tools:
    """Connected until `close`. `env` says who it is."""

    def __init__(self, seat, env):
        self.seat, self.env, self.progress = seat, env, []
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        server = StdioServerParameters(command=ROUTER[0], args=[*ROUTER[1:], "mcp"], env=seat.env | env, cwd=seat.work)
        self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(Client(server)))

    def close(self):
        self._stack.close()

    def listed(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def begin(self, tool, /, **arguments):
        """A future of the result. Cancelling it cancels the call."""

        async def note(_progress, _total, message):
            self.progress.append(message)

        return self._portal.start_task_soon(lambda: self._client.call_tool(tool, arguments, progress_callback=note))

    def __call__(self, tool, /, **arguments):
        return answer_of(self.begin(tool, **arguments))

    def refused(self, tool, /, **arguments):
        return error_of(self.begin(tool, **arguments))

    def approved(self, tool, /, **arguments):
        call = self.begin(tool, **arguments)
        self.seat.run("approvals", "approve", waiting(self.seat)[0]["id"])
        return answer_of(call)


def answer_of(call):
    result = call.result(120)
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def error_of(call):
    result = call.result(120)
    assert result.is_error, result.structured_content
    assert "the router failed" not in result.content[0].text
    return result.content[0].text


def waiting(seat, count=1):
    """The calls that wait for approval, once there are this many."""
    return until(lambda: len(found := seat.json("approvals", "list")) == count and found, f"{count} approvals", 60)


def audit(seat):
    path = seat.home / "audit.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Calls:
    """The verbs within this process, on a seat's real files and tmux server."""

    def __init__(self, seat, approve="auto"):
        self.seat, self.cancel, self.progress = seat, threading.Event(), []
        self.store = Store(seat.home / "sessions")
        self._pool = ThreadPoolExecutor(8)
        seat.configure(coordinator={"approve": approve})
        self.record(LEAD)

    def close(self):
        self.cancel.set()
        self._pool.shutdown()

    def record(self, ref, **fields):
        """Make a record that has no pane yet, or change one."""
        new = Record.new(Ref.parse(ref), harness="mine", cwd=str(self.seat.work))
        with self.store.edit(new.ref, create=new) as record:
            record.data.update(fields)

    def data(self, ref):
        record = self.store.get(Ref.parse(ref))
        return record and record.data

    @contextmanager
    def call(self, who=None):
        with closing(App(Home.find(self.seat.home))) as seat:
            caller = callers.caller_of(seat, Ref.parse(who)) if who else None
            yield Call(seat, caller, self.cancel.is_set, self.progress.append)

    def __call__(self, tool, /, who=LEAD, **arguments):
        with self.call(who) as call:
            return calls.perform(call, tools.BY_NAME[tool], arguments)

    def refused(self, tool, /, **arguments):
        with pytest.raises((RouterError, StoreError)) as caught:
            self(tool, **arguments)
        return str(caught.value)

    def begin(self, tool, /, **arguments):
        return self._pool.submit(self, tool, **arguments)

    def ask(self, tool, /, **arguments):
        """The call's future, and its request once that waits for approval."""
        before = {request.id for request in self.pending()}
        call = self.begin(tool, **arguments)

        def asked():
            assert not call.done(), call.result()
            return next((request for request in self.pending() if request.id not in before), None)

        return call, until(asked, "the request")

    def pending(self):
        with self.call() as call:
            return approvals.pending(call.app)

    def approve(self, request):
        with self.call() as call:
            return approvals.approve(call, request.id)
