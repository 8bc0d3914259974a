"""The demo's seat: a folder, a git repository, a tmux server and `router serve`, none of which outlives it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import tomli_w

from router import clock
from router.errors import RouterError
from router.home import Home
from router.operations.demo import agent
from router.operations.demo.agent import GIT, ROUTER, without_settings
from router.operations.demo.github import REPO, USER, GitHub
from router.tmux import TmuxServer
from router.tmux.interactive import InteractiveTmux

T = TypeVar("T")

TIMEOUT = 30  # seconds for any one step
AGENT = [sys.executable, "-I", agent.__file__]
_NOT_OURS = ("TMUX", "TMUX_PANE", "ROUTER_REF")


class Stage:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.home = Home.find(folder)
        self._cleanup = cleanup
        self._socket = folder / "tmux"
        self._tmux = InteractiveTmux(TmuxServer(self._socket), config_file=os.devnull)
        self._env = {name: value for name, value in without_settings().items() if name not in _NOT_OURS}
        self._env |= {"ROUTER_HOME": str(folder), "ROUTER_DEMO_SECRET": secrets.token_hex(32)}

    def serve(self) -> GitHub:
        """Start `router serve`, and return the stand-in for GitHub that it talks to."""
        for program in ("tmux", "git"):
            if not shutil.which(program):
                raise RouterError(f"{program} is not on the PATH; install it with your package manager")
        self._cleanup.callback(self._tmux.kill_server)
        self._tmux.new_session("demo", ["cat"], self.home.state)  # started here, it reads no settings of the user's
        github = self._cleanup.enter_context(closing(GitHub(self._env["ROUTER_DEMO_SECRET"])))
        self._configure(github.url)
        with (self.home.state / "serve.log").open("wb") as log:
            server = subprocess.Popen([*ROUTER, "serve"], env=self._env, stdout=log, stderr=log, process_group=0)
        self._cleanup.callback(_stop, server)
        url = self.until("`router serve` to listen", lambda: self._url_of(server))
        github.webhooks = self._cleanup.enter_context(httpx.Client(base_url=url, timeout=TIMEOUT, trust_env=False))
        return github

    def router(self, *arguments: str) -> str:
        return self._run([*ROUTER, *arguments])

    def listing(self, what: str) -> list[dict[str, Any]]:
        return list(json.loads(self.router(what, "list", "--format", "json")))

    def screen(self, session: str) -> str:
        return self._tmux.screen(session, history=200)

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        for _ in clock.ticks(0.03, TIMEOUT):
            if seen := look():
                return seen
        raise self._failure(f"waited {TIMEOUT} s in vain for {what}")

    def _make_checkout(self) -> None:
        origin = self.home.state / "origin"
        self._run([*GIT, "init", "-b", "main", "origin"])
        (origin / "weekday.py").write_text("MONDAY = 1\n")
        self._run([*GIT, "-C", "origin", "add", "."])
        self._run([*GIT, "-C", "origin", "commit", "-m", "Add the weekday check"])
        self._run([*GIT, "clone", "origin", "checkout"])

    def _configure(self, api_url: str) -> None:
        self._make_checkout()
        (self.home.state / "token").write_text(secrets.token_hex(16))
        forge = {"kind": "github", "api_url": api_url, "secret_env": "ROUTER_DEMO_SECRET", "token_file": "token"}
        config = {
            "server": {"listen": "127.0.0.1:0"},
            "tmux": {"socket": str(self._socket)},
            "routing": {"allow": [USER], "spawn": "labeled", "harness": "demo"},
            "forges": {"github": forge | {"write_back": "status"}},
            "repos": [{"forge": "github", "name": REPO, "checkout": "checkout"}],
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
