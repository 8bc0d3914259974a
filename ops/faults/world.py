"""A seat with its panes and its router processes, all of which a fault may strike."""

import contextlib
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import httpx

from ops.faults import launcher, listener
from tests.support import agent
from tests.support.forges import connect
from tests.support.seat import Seat
from tests.support.waiting import until

PATIENCE = 60


class World:
    def __init__(self, folder, tmux, polled_repo):
        self.seat, self.tmux = Seat(folder, tmux), tmux
        self.orders, self.sessions = folder / "orders", self.seat.home / "sessions"
        self.orders.mkdir()
        self.set_clock(0)
        self.server = None
        self.polling = threading.Lock()  # held for each `router poll`
        self.adopted = {}  # by the name of the session and of its log: the refs, each with its harness
        self._strangers = itertools.count()
        spawned = {"argv": self._listener("{ref}"), "ready": "READY"}
        connect(self.seat, polled_repo, harnesses={"mine": spawned, "careful": spawned | {"settle": 0.02}})

    def close(self):
        if self.server and self.server.is_alive():
            self.stop()
        self.seat.http.close()

    def start(self, *args, **options):
        return launcher.start(args, self.seat.env, self.orders, self.seat.folder / f"{args[0]}.log", **options)

    def run(self, *args, **options):
        """Gives the exit status."""
        return finish(self.start(*args, **options))

    def serve(self):
        self.server = self.start("serve")
        until(lambda: self.health() == 200 or not self.server.is_alive(), "serve to answer", PATIENCE)
        assert self.server.is_alive(), f"serve exited with {self.server.exitcode} as it started"

    def health(self):
        with contextlib.suppress(httpx.TransportError):
            return self.seat.http.get(f"{self.seat.url}/healthz").status_code
        return None

    def stop(self, how=signal.SIGKILL):
        assert self.server.is_alive(), f"serve ended by itself, with {self.server.exitcode}"
        os.kill(self.server.pid, how)
        server, self.server = self.server, None
        return finish(server)

    def set_clock(self, offset):
        (self.orders / "next").symlink_to(str(offset))
        (self.orders / "next").replace(self.orders / "clock")

    def adopt(self, name, refs):
        self.adopted[name] = refs
        self.tmux.session(name, self._listener(name))
        for ref, harness in refs.items():
            options = ["--target", name, "--cwd", self.seat.work, *(["--harness", harness] if harness else [])]
            assert self.run("sessions", "register", ref, *options) == 0, f"{ref} could not be registered"

    def replace_panes(self, names, meanwhile):
        """A stranger has each one's name for a while, and after a restart of tmux its id too."""
        strangers = [self.tmux.session(name, self._listener("stranger")) for name in names]
        meanwhile(names)
        for name, stranger in zip(names, strangers, strict=True):
            self.tmux.run("rename-session", "-t", stranger, f"{name}-{next(self._strangers)}")
            self.adopt(name, self.adopted[name])
        for stranger in strangers:
            self.tmux.run("kill-pane", "-t", stranger)

    def listeners(self):
        """The pid of each that runs, with the name of its log."""
        found = {}
        for pid in self.tmux.run("list-panes", "-a", "-F", "#{?pane_dead,,#{pane_pid}}").split():
            with contextlib.suppress(OSError, ValueError):
                log = Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").rpartition("\0")[2]
                found[int(pid)] = str(Path(log).relative_to(self.seat.logs))
        return found

    def heard(self):
        """The prompts in each log."""
        paths = (path for path in self.seat.logs.rglob("*") if path.is_file())
        return {str(path.relative_to(self.seat.logs)): agent.entries(path) for path in paths}

    def _listener(self, log):
        return [sys.executable, "-IS", listener.__file__, str(self.seat.logs / log)]


def finish(process):
    process.join(2 * PATIENCE)
    if (status := process.exitcode) is None:
        process.kill()
        raise AssertionError(f"a router process ran for over {2 * PATIENCE} s")
    return status
