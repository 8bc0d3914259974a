"""`router demo`: the main job from end to end, through real HTTP and real tmux, on a seat that is thrown away.

Each step is checked against the panes and the records before it is shown.
"""

import hmac
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx
import tomli_w

from registry import Ref, Store
from registry.records import timestamp
from router import clock
from router.errors import RouterError
from router.home import Home
from router.text import QUOTED
from router.tmux import TmuxServer
from router.tmux.interactive import InteractiveTmux

T = TypeVar("T")

REPO, USER, ISSUE, PULL = "octo/repo", "octo", 15, 16
_WEB = f"https://github.com/{REPO}"


class GitHub:
    """Sends the webhooks that GitHub would send, cut down to the fields that matter."""

    def __init__(self, http: httpx.Client, secret: str) -> None:
        self._http = http
        self._secret = secret
        self._ticks = itertools.count(int(clock.now()))  # a second apart, as a forge's times are whole seconds
        self._issue = self._item(ISSUE, "issues", "Login fails on Mondays")
        self._pull = self._item(PULL, "pull", "Fix the weekday check")

    def comment(self, number: int, text: str) -> str:
        item = self._issue if number == ISSUE else self._pull | {"pull_request": {}}
        tick = next(self._ticks)
        url = f"{item['html_url']}#issuecomment-{tick}"
        comment = {"id": tick, "body": text, "user": {"login": USER}, "html_url": url, "created_at": timestamp(tick)}
        return self._send("issue_comment", action="created", issue=item, comment=comment)

    def describe_pull(self, action: str, body: str) -> str:
        self._pull |= {"body": body, "updated_at": timestamp(next(self._ticks))}
        branches = {"head": {"ref": "weekday-check", "sha": "5e" * 20}, "base": {"ref": "main"}}
        return self._send("pull_request", action=action, pull_request=self._pull | branches)

    def _item(self, number: int, folder: str, title: str) -> dict[str, Any]:
        now = timestamp(next(self._ticks))
        facts = {"number": number, "title": title, "body": "", "state": "open", "user": {"login": USER}}
        return facts | {"html_url": f"{_WEB}/{folder}/{number}", "created_at": now, "updated_at": now}

    def _send(self, event: str, **payload: object) -> str:
        """Post a signed webhook, and return one line that describes the request and its answer."""
        body = json.dumps(payload | {"repository": {"full_name": REPO}, "sender": {"login": USER}}).encode()
        signature = "sha256=" + hmac.digest(self._secret.encode(), body, "sha256").hex()
        headers = {"Content-Type": "application/json", "X-GitHub-Event": event, "X-Hub-Signature-256": signature}
        answer = self._http.post("/webhooks/github", content=body, headers=headers)
        if answer.status_code != 202:
            raise RouterError(f"the webhook was answered with {answer.status_code}: {answer.text}")
        return f"POST /webhooks/github ({event}, signed): {answer.status_code}"


TIMEOUT = 30  # seconds for any one step
# The stand-in for an agent. With echo off, its pane shows only what was really submitted to it.
AGENT = ["sh", "-c", "stty -echo; echo READY; exec cat"]
_ROUTER = [sys.executable, "-P", "-m", "router"]


class Stage:
    """A throwaway seat: its own folder, tmux server and `router serve`, none of which outlives the demo."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.home = Home.find(folder)
        self._cleanup = cleanup
        self._socket = folder / "tmux"
        self._tmux = InteractiveTmux(TmuxServer(self._socket), config_file=os.devnull)
        self._env = {name: value for name, value in os.environ.items() if name not in ("TMUX", "TMUX_PANE")}
        self._env |= {"ROUTER_HOME": str(folder), "ROUTER_DEMO_SECRET": secrets.token_hex(32)}

    def start_agent(self, session: str) -> None:
        if not shutil.which("tmux"):
            raise RouterError("tmux is not on the PATH; install it with your package manager")
        self._cleanup.callback(self._tmux.kill_server)
        self._tmux.new_session(session, AGENT, self.home.state)
        self.until("the agent to start", lambda: "READY" in self.screen(session))

    def serve(self) -> GitHub:
        """Start `router serve`, and return a stand-in for GitHub that sends webhooks to it."""
        self._configure()
        with (self.home.state / "serve.log").open("wb") as log:
            server = subprocess.Popen([*_ROUTER, "serve"], env=self._env, stdout=log, stderr=log, process_group=0)
        self._cleanup.callback(_stop, server)
        url = self.until("`router serve` to listen", lambda: self._url_of(server))
        http = self._cleanup.enter_context(httpx.Client(base_url=url, timeout=TIMEOUT, trust_env=False))
        return GitHub(http, self._env["ROUTER_DEMO_SECRET"])

    def router(self, *arguments: str) -> str:
        return self._run([*_ROUTER, *arguments])

    def listing(self, what: str) -> list[dict[str, Any]]:
        return list(json.loads(self.router(what, "list", "--format", "json")))

    def screen(self, session: str) -> str:
        return self._tmux.screen(session, history=200)

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        for _ in clock.ticks(0.03, TIMEOUT):
            if seen := look():
                return seen
        raise self._failure(f"waited {TIMEOUT} s in vain for {what}")

    def _configure(self) -> None:
        config = {
            "server": {"listen": "127.0.0.1:0"},
            "tmux": {"socket": str(self._socket)},
            "routing": {"allow": [USER]},
            "forges": {"github": {"kind": "github", "secret_env": "ROUTER_DEMO_SECRET"}},
            "harnesses": {"demo": {"kind": "command", "argv": AGENT, "ready": "READY"}},
        }
        self.home.config_file.write_text(tomli_w.dumps(config), encoding="utf-8")

    def _url_of(self, server: subprocess.Popen[bytes]) -> str | None:
        if server.poll() is not None:
            raise self._failure("`router serve` ended")
        said = re.search(r"listening for webhooks on (\S+)\n", self._log())
        return said[1] if said else None

    def _log(self) -> str:
        log = self.home.state / "serve.log"
        return log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""

    def _run(self, argv: list[str]) -> str:
        done = subprocess.run(
            argv, env=self._env, cwd=self.home.state, capture_output=True, errors="replace", timeout=TIMEOUT
        )
        if done.returncode:
            raise RouterError(f"`{' '.join(argv)}` failed: {done.stderr.strip()}")
        return done.stdout

    def _failure(self, what: str) -> RouterError:
        return RouterError("\n".join([what, *self._log().splitlines()[-10:]]))


@contextmanager
def staged() -> Iterator[Stage]:
    try:
        with tempfile.TemporaryDirectory(prefix="router-demo-") as folder, ExitStack() as cleanup:
            yield Stage(Path(folder), cleanup)
    except (httpx.HTTPError, subprocess.TimeoutExpired) as error:
        raise RouterError(f"the demo could not go on: {error}") from error


def _stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(5)
    server.kill()
    server.wait()


ISSUE_REF, PULL_REF = f"github:{REPO}#{ISSUE}", f"github:{REPO}#{PULL}"
SESSION = f"issue-{ISSUE}"


class DemoStep(NamedTuple):
    title: str
    action: str
    result: str
    pane: str = ""  # the tmux session that the result was read from


def tell(stage: Stage) -> Iterator[DemoStep]:
    """Run the demo, and yield each step once it has been checked."""
    stage.start_agent(SESSION)
    github = stage.serve()
    register = ("sessions", "register", ISSUE_REF, "--target", SESSION, "--harness", "demo")
    yield DemoStep(
        f"An agent in tmux is registered for issue #{ISSUE}", f"router {' '.join(register)}", stage.router(*register)
    )
    yield _comment(stage, github, "A comment on the issue lands in its pane", ISSUE, "Please look at the date parser.")

    sent = github.describe_pull("opened", f"Closes #{ISSUE}")
    stage.until("the pull request to be linked", lambda: _entry(stage))
    yield DemoStep(f'Pull request #{PULL} says "Closes #{ISSUE}"', sent, f"#{PULL} is now on the record of #{ISSUE}.")
    yield _comment(stage, github, "Its first comment starts a conversation of its own", PULL, "Add a test for Sunday.")

    sent = github.describe_pull("edited", "A small tidy-up.")
    yield DemoStep(f'"Closes #{ISSUE}" is edited away', sent, f"On GitHub, nothing ties #{PULL} to #{ISSUE} any more.")
    yield _comment(stage, github, "The next comment still lands there", PULL, "And one for leap years.")
    yield _listing(stage)

    with Store(stage.home.sessions).edit(Ref.parse(ISSUE_REF)) as record:
        record.data["pullRequests"].insert(0, {"workItem": "oops"})
    title = 'A hand-broken entry, {"workItem": "oops"}, beside it changes nothing'
    yield _comment(stage, github, title, PULL, "Looks good now.")


def _comment(stage: Stage, github: GitHub, title: str, number: int, text: str) -> DemoStep:
    sent = github.comment(number, text)
    stage.until(f"the delivery of {text!r}", lambda: _delivered(stage))
    session = SESSION if number == ISSUE else stage.until("its conversation", lambda: _entry(stage).get("tmuxTarget"))
    stage.until(f"{text!r} to show in the pane {session}", lambda: text in stage.screen(session))
    lines = [line.rstrip() for line in stage.screen(session).splitlines()]
    _expect(lines.count(QUOTED + text) == 1, f"{text!r} is not in the pane {session} exactly once")
    _expect(number == ISSUE or text not in stage.screen(SESSION), f"{text!r} reached the issue's pane")
    at = lines.index(QUOTED + text)
    return DemoStep(title, sent, "\n".join(lines[at - 2 : at + 1]), session)


def _listing(stage: Stage) -> DemoStep:
    records = stage.listing("sessions")
    _expect([record["workItem"]["ref"] for record in records] == [ISSUE_REF], "the pull request has a record")
    entries = [_gist(entry) for entry in records[0].get("pullRequests", [])]
    _expect([entry["workItem"]["ref"] for entry in entries] == [PULL_REF], "the listing lacks the pull request")
    gist = json.dumps([_gist(records[0]) | {"pullRequests": entries}], indent=2)
    title = "There is one record, with the pull request as its endpoint"
    return DemoStep(title, "router sessions list --format json   (shortened)", gist)


def _gist(session: dict[str, Any]) -> dict[str, Any]:
    return {"workItem": {"ref": session["workItem"]["ref"]}, "tmuxTarget": session["tmuxTarget"]}


def _entry(stage: Stage) -> dict[str, Any]:
    endpoint = Store(stage.home.sessions).require(Ref.parse(ISSUE_REF)).endpoint(Ref.parse(PULL_REF))
    return endpoint.data if endpoint else {}


def _delivered(stage: Stage) -> bool:
    newest = stage.listing("events")[0]
    _expect(not newest["reason"], f"the comment went nowhere: {newest['reason']}")
    return [delivery["state"] for delivery in newest["deliveries"]] == ["delivered"]


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RouterError(f"the demo failed: {otherwise}")
