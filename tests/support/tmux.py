"""A real tmux server on a socket of its own."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import libtmux

from tests.support.waiting import until

# libtmux passes our environment on, and the pane that the tests were started in is not on their servers.
os.environ.pop("TMUX", None)
os.environ.pop("TMUX_PANE", None)


class Tmux:
    """Runs from construction until `stop`, with or without sessions, and reads nobody's settings."""

    def __init__(self):
        # Not pytest's tmp_path: a socket's path is limited to about 100 bytes.
        self.socket = Path(tempfile.mkdtemp(prefix="tmux-", dir="/tmp")) / "s"
        self._server = libtmux.Server(socket_path=self.socket, config_file=os.devnull, tmux_bin=shutil.which("tmux"))
        self.start()

    def start(self):
        self.run("start-server", ";", "set-option", "-g", "exit-empty", "off")

    def run(self, *args):
        """The output of a tmux command, without its last newlines. A failure raises.

        It goes through libtmux, so that what a test sees does not depend on the router's own client.
        """
        done = self._server.cmd("-u", *args)
        assert done.returncode == 0, f"tmux {args}: {done.stderr}"
        return "\n".join(done.stdout)

    def session(self, name, argv):
        """Start `argv` in a new session, and return its pane's id."""
        command = "exec " + shlex.join(map(str, argv))
        size = ("-x", 200, "-y", 50)
        return self.run("new-session", "-d", "-s", name, *size, "-P", "-F", "#{pane_id}", "/bin/sh", "-c", command)

    @property
    def pid(self):
        return int(self.run("display-message", "-p", "#{pid}"))

    @contextlib.contextmanager
    def frozen(self):
        """The server is stopped, as by SIGSTOP, within this block."""
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def kill(self):
        """End whichever server has the socket. Another can be started on it."""
        if self.running:
            with contextlib.suppress(AssertionError):  # it may be on its way out already
                self.run("kill-server")
            until(lambda: not self.running, "the tmux server to end")

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        self.kill()
        shutil.rmtree(self.socket.parent, ignore_errors=True)

    @property
    def running(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0


def forgetting_dead_pids(run):
    """`Client.run` as if against tmux next-3.8, where a dead pane's `#{pane_pid}` is empty."""
    return lambda self, script, deadline: run(
        self, re.sub(r"(?<!#)#\{pane_pid}", "#{?pane_dead,,#{pane_pid}}", script), deadline
    )
