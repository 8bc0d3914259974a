"""Panes on a private tmux server, the programs that compete to fill them, and the check that they did."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from registry import Record, Ref, codec
from router import wiring
from router.home import Home
from router.operations import sessions
from tests.support import agent
from tests.support.payloads import ref
from tests.support.seat import SECRET, Seat, free_port
from tests.support.tmux import Tmux
from tests.support.tools import tool
from tests.support.waiting import until

FLOORS = Path(__file__).with_name("floors.py")
CHECKOUT = Path(__file__).parents[2]


@contextmanager
def seat_with(panes=0, records=0, argv=None):
    """A seat on the checkout's own disk, since /tmp may be in memory, where a commit costs nothing."""
    tmux = Tmux()
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=CHECKOUT) as folder:
        seat = Seat(folder, tmux)
        try:
            _adopt(seat, panes, argv)
            add_records(seat, [ref(number) for number in range(panes + 1, records + 1)])
            yield seat
        finally:
            if seat.process:
                seat.stop()
            seat.http.close()
            tmux.stop()


def _adopt(seat, panes, argv):
    parts = wiring.Seat(Home.find(seat.home))
    for number in range(1, panes + 1):
        if argv:
            seat.tmux.session(f"issue-{number}", argv)
        else:
            seat.start_agent(ref(number), f"issue-{number}")
        sessions.register(parts, Ref.parse(ref(number)), f"issue-{number}", "mine")
    parts.close()


def add_records(seat, refs):
    (seat.home / "sessions").mkdir(exist_ok=True)
    for item in map(Ref.parse, refs):
        record = Record.new(item, harness="mine", cwd=str(seat.work))
        (seat.home / "sessions" / codec.file_names(item)[0]).write_bytes(codec.encode(record))


@contextmanager
def _listening(argv, port):
    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(list(map(str, argv))) as process:
        try:
            until(answers, f"{argv[0]} to listen")
            yield port, process.pid
        finally:
            process.terminate()


def floor(job, *args):
    port = free_port()
    return _listening([sys.executable, FLOORS, job, port, *args], port)


def debian_webhook(folder):
    """It checks the signature, answers, and runs a command that appends the comment to `folder/heard`."""
    signature = {"source": "header", "name": "X-Hub-Signature-256"}
    words = ["-c", 'echo "$0" >> heard']
    hook = {
        "id": "github",
        "execute-command": "/bin/sh",
        "command-working-directory": str(folder),
        "pass-arguments-to-command": [
            *({"source": "string", "name": word} for word in words),
            {"source": "payload", "name": "comment.body"},
        ],
        "trigger-rule": {"match": {"type": "payload-hmac-sha256", "secret": SECRET, "parameter": signature}},
    }
    (folder / "hooks.json").write_text(json.dumps([hook]))
    (folder / "heard").write_text("")
    port = free_port()
    options = ["-hooks", folder / "hooks.json", "-urlprefix", "webhooks", "-ip", "127.0.0.1", "-port", port]
    return _listening([tool("webhook"), *options], port)


def arrivals(seat, batch, in_order=False):
    """When each comment was submitted. Fails unless each reached its own pane, once. Empties the panes' logs."""
    times = {}
    for issue in {comment.issue for comment in batch}:
        log, sent = seat.log_of(ref(issue)), [comment.text for comment in batch if comment.issue == issue]
        deadline = time.monotonic() + 600
        while len(heard := _heard(log)) < len(sent) and time.monotonic() < deadline:
            time.sleep(0.02 + len(sent) / 2000)
        texts = [text for text, _ in heard]
        if (texts if in_order else sorted(texts)) != sent:
            raise AssertionError(f"issue {issue} was sent {len(sent)} comments, and heard {len(texts)} or others")
        times |= heard
        log.write_text("")
    return times


def _heard(log):
    return [
        (text, entry["at"]) for entry in agent.entries(log) for text in re.findall(r"> (comment-\d+)", entry["text"])
    ]


def megabytes(pid, field="VmHWM"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def cpu_seconds(pid):
    """Its own, and that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
