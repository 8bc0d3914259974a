"""An agent in a pane with its channel, launched as the router would launch it, with no router running."""

import secrets
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from registry import Ref
from router.harnesses import Launch, activity, hook, kinds
from router.harnesses.channel import Channel, prompt_entered
from tests.support.waiting import until

BEGIN, FINISH = "router.storage:Deliveries.begin", "router.storage:Deliveries.finish"
SUBMIT, RECEIPT = "router.harnesses.channel:Channel.submit", "router.harnesses.channel:Channel.receipt"
# Holds a prompt that says "In flight" for as long as the file `gate` is there, unless there is a `gate.once`.
HOLDING_HOOK = """said=$(cat)
case $said in *'In flight'*) [ -e {gate}.once ] || touch {gate}; while [ -e {gate} ]; do sleep 0.1; done;; esac
printf %s "$said" | {hook}"""


def prompt(text):
    prompt_id = secrets.token_hex(5)
    return prompt_id, f"{text}\n\n[router] End of delivery {prompt_id}"


def dying_at(side, name):
    """Python for `Seat.serve`, which makes it kill itself just `before` or `after` its first call of this function."""
    holder, _, attribute = name.rpartition(".")
    call = "real(*args, **options), " * (side == "after")
    step = f"lambda *args, **options: ({call}os.kill(os.getpid(), 9))"
    owner = f"import os, pkgutil; owner = pkgutil.resolve_name({holder!r})"
    return f"{owner}; real = owner.{attribute}; owner.{attribute} = {step}"


def command_lines():
    return subprocess.run(["ps", "-Aww", "-o", "args="], capture_output=True, text=True, check=True).stdout


class NativeAgent:
    def __init__(self, kind, tmux, cwd, env):
        self.kind_name, self.kind, self.tmux, self.cwd, self.env = kind, kinds.load(kind), tmux, cwd, env
        self.state = Path(tempfile.mkdtemp(dir="/var/tmp"))  # Codex's sandbox may write /tmp
        self.activity_file = self.state / "activity.json"
        self.channel = Channel(self.state / ("a long name " * 9) / "channel", timeout=30)
        self.pane = None

    def launch(self, argv, resume=False, **options):
        known = self.activity
        fields = {"hook": hook.command(self.kind_name), "channel": self.channel.folder, **options}
        if resume:
            fields["transcript"] = Path(known.transcript)
        session_id = known.session_id if resume else str(uuid.uuid4())
        launch = Launch(Ref.parse("github:octo/repo#15"), session_id, self.cwd, "Never in argv", **fields)
        start = (self.kind.resume if resume else self.kind.start)(tuple(map(str, argv)), launch)
        env = {**self.env, **start.env, "TERM": "tmux-256color", activity.VARIABLE: self.activity_file}
        clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
        enter = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', self.cwd]
        self.pane = self.tmux.session(secrets.token_hex(4), [*enter, *clean, *start.argv])
        self.pid = int(self.tmux.run("display-message", "-p", "-t", self.pane, "#{pane_pid}"))
        return start

    def close(self):
        self.tmux.kill()
        self.ends()
        shutil.rmtree(self.state, ignore_errors=True)

    @property
    def activity(self):
        return activity.read(self.activity_file)

    def screen(self):
        return self.tmux.run("capture-pane", "-p", "-t", self.pane)

    def until(self, condition, what):
        try:
            return until(condition, what, 90)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.channel.status()}\n{self.activity}\n{self.screen()}") from None

    def shows(self, text):
        self.until(lambda: text in self.screen(), f"the pane to show {text!r}")

    def press(self, *keys):
        self.tmux.run("send-keys", "-t", self.pane, *keys)

    def type(self, text):
        self.press("-l", text)
        self.shows(text)

    def enter(self, text):
        self.tmux.run("set-buffer", text, ";", "paste-buffer", "-p", "-t", self.pane)
        self.shows(text)
        self.press("Enter")

    def becomes(self, state):
        self.until(lambda: self.channel.status().state == state, state)

    def outcome(self, prompt_id):
        self.until(lambda: self.channel.receipt(prompt_id).state != "in-flight", "a receipt")
        return self.channel.receipt(prompt_id).state

    def deliver(self, text):
        self.becomes("idle")
        prompt_id, text = prompt(text)
        self.channel.submit(prompt_id, text)
        assert self.outcome(prompt_id) == "entered", self.channel.receipt(prompt_id)
        return prompt_id

    def entered(self, prompt_id):
        return prompt_entered(self.kind, self.activity, prompt_id)

    def asks(self):
        (request,) = self.until(lambda: [one for one in self.channel.requests() if not one.by], "a request")
        return request

    def request(self, request_id):
        return next(one for one in self.channel.requests() if one.id == request_id)

    def helpers(self):
        """The kilobytes in memory and the command of each process that names the state folder, by its id."""
        listing = subprocess.run(["ps", "-Aww", "-o", "pid=,rss=,args="], capture_output=True, text=True, check=True)
        rows = (line.split(None, 2) for line in listing.stdout.splitlines() if str(self.state) in line)
        return {int(pid): (int(size), command) for pid, size, command in rows if not command.startswith("tmux")}

    def bridge(self):
        return next(pid for pid, (_, command) in self.helpers().items() if "harnesses.bridge" in command)

    def ends(self):
        until(lambda: not self.helpers(), "the agent's helpers to end", 20)
