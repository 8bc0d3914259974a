"""A seat as a user has it: a home, a config, a tmux server, and the real command."""

import hashlib
import hmac
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import tomli_w

from tests.support import agent, payloads
from tests.support.ports import free_port
from tests.support.waiting import until

SECRET = "s3cret"
ROUTER = [sys.executable, "-m", "router"]


def signed(name, body, secret=SECRET):
    """The headers that GitHub sends with this body."""
    return {
        "content-type": "application/json",
        "x-github-event": name,
        "x-github-delivery": str(uuid.uuid4()),
        "x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
    }


class Seat:
    """Its harness `mine` is the stand-in agent, which logs each conversation's prompts under the conversation's ref."""

    def __init__(self, folder, tmux):
        self.folder, self.tmux = Path(folder), tmux
        self.home, self.logs, self.work = (self.folder / name for name in ("home", "logs", "work"))
        for path in (self.home, self.logs, self.work):
            path.mkdir(mode=0o700, parents=True)
        self.port, self.process = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(timeout=30, trust_env=False, verify=False)  # loopback HTTP: no certificates to load
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "ROUTER_HOME": str(self.home)}
        (self.home / "secret").write_text(f"{SECRET}\n")
        self.config = {
            "server": {"listen": f"127.0.0.1:{self.port}"},
            "tmux": {"socket": str(tmux.socket)},
            "routing": {"allow": ["octo", "rev"], "agents": ["octo-bot"], "harness": "mine"},
            "forges": {"github": {"kind": "github", "secret_file": "secret"}},
            "harnesses": {"mine": {"kind": "command", "argv": agent.argv(self.logs / "{ref}"), "ready": "READY"}},
        }
        self.configure()
        self.log_of(payloads.ref(1))

    def configure(self, **tables):
        """Merge these keys into the config's tables; a list replaces."""
        for name, table in tables.items():
            self.config[name] = self.config.get(name, {}) | table if isinstance(table, dict) else table
        (self.home / "config.toml").write_text(tomli_w.dumps(self.config))

    def run(self, *args, status=0, env=None):
        argv = [*ROUTER, *map(str, args)]
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 120}
        done = subprocess.run(argv, env=self.env | (env or {}), cwd=self.work, **options)
        assert status in (None, done.returncode), f"{args} exited {done.returncode}: {done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *args):
        return json.loads(self.run(*args, "--format", "json").stdout)

    def serve(self, after=""):
        """`after` is Python that its process runs first, to move one of the router's time limits."""
        router = [sys.executable, "-c", f"{after}; import router.__main__"] if after else ROUTER
        with (self.folder / "serve.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen([*router, "serve"], env=self.env, cwd=self.work, **streams)
        until(self._is_up, "serve to answer", 60)
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        process, self.process = self.process, None
        process.send_signal(how)
        return process.wait(60)

    def close(self):
        if self.process:
            self.stop(signal.SIGKILL)
        self.http.close()
        print(self.log)

    @property
    def log(self):
        path = self.folder / "serve.log"
        return path.read_text() if path.exists() else ""

    def post(self, hook, status=202, forge="github"):
        name, payload = hook
        body = json.dumps(payload).encode()
        answer = self.http.post(f"{self.url}/webhooks/{forge}", content=body, headers=signed(name, body))
        assert answer.status_code == status, answer.text
        return answer.json()

    def send(self, *hooks):
        """Post each, and return the last one's event once it has been routed."""
        key = [self.post(hook) for hook in hooks][-1]["events"][0]
        until(lambda: f"event {key} " in self.log, f"{key} to be routed")
        return key

    def log_of(self, ref):
        path = self.logs / str(ref)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def start_agent(self, ref, name, *options):
        pane = self.tmux.session(name, agent.argv(self.log_of(ref), *options))
        if "--silent" not in options:
            until(lambda: "READY" in self.tmux.run("capture-pane", "-p", "-t", pane), "the agent to start")
        return pane

    def adopt(self, ref, name=None, harness="mine", options=()):
        """Start a stand-in agent and register it. Returns its pane's id."""
        name = name or f"issue-{ref.rpartition('#')[2]}"
        pane = self.start_agent(ref, name, *options)
        self.run(
            "sessions", "register", ref, "--target", name, "--cwd", self.work, *(["--harness", harness] * bool(harness))
        )
        return pane

    def prompts(self, ref):
        return agent.prompts(self.log_of(ref))

    def lines(self, ref):
        """Every line that this conversation was sent, in order, but for those up to the end of a hand-over."""
        prompts = [prompt.rpartition("That is the end of the hand-over.")[2] for prompt in self.prompts(ref)]
        return [line for prompt in prompts for line in prompt.split("\n")]

    def heard(self, ref):
        """The quoted ones among those lines."""
        return [line[4:] for line in self.lines(ref) if line.startswith("> > ")]

    def hears(self, ref, text):
        """Wait for a prompt that holds the text, and return it."""
        return until(lambda: next((p for p in self.prompts(ref) if text in p), None), f"{ref} to hear {text!r}")

    def record(self, ref):
        return next((r for r in self.json("sessions", "list") if r["workItem"]["ref"].lower() == ref.lower()), None)

    def record_file(self, ref):
        return next(path for path in (self.home / "sessions").glob("*.json") if f'"{ref}"' in path.read_text()[:200])

    def event(self, key):
        return self.json("explain", key)[0]

    def waits(self, key, reason):
        """Wait until this event's delivery is pending for a reason that holds these words."""
        return until(
            lambda: any(
                d["state"] == "pending" and reason in (d["reason"] or "") for d in self.event(key)["deliveries"]
            ),
            f"{key} to wait because of {reason!r}",
        )

    def _is_up(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get(f"{self.url}/healthz").status_code in (200, 503)
        except httpx.TransportError:
            return False
