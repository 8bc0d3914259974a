"""Shells in a pane, on their own or behind a program that passes the keys on."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.ports import free_port
from tests.support.tmux import Tmux
from tests.support.waiting import until

PROMPT = "prompt$"
PYTHON_RELAY = "import pty, sys; pty.spawn(sys.argv[1:])"


@contextlib.contextmanager
def shell_behind(relay, seat, folder, shell=("bash", "--norc")):
    """Yield the id of a pane, in the session issue-15, that shows the prompt of a shell in `folder`."""
    settings = seat.env | {"TERM": "tmux-256color", "PS1": f"{PROMPT} ", "HISTFILE": "", "EDITOR": "vim"}
    argv = ["env", "-i", "-C", str(folder), *(f"{name}={value}" for name, value in settings.items()), *shell]
    with contextlib.ExitStack() as stack:
        if relay == "script":  # which would outlive its tmux server
            argv = ["setpriv", "--pdeathsig", "KILL", "script", "-qc", shlex.join(argv), "/dev/null"]
        elif relay == "ssh":
            argv = [*stack.enter_context(_sshd(seat.folder / "ssh")), shlex.join(argv)]
        elif relay == "tmux":
            stack.callback((inner := Tmux()).stop)
            inner.session("inner", argv)
            argv = ["env", "-u", "TMUX", "tmux", "-u", "-S", inner.socket, "attach"]
        elif relay == "pty":
            argv = [shutil.which("python3"), "-c", PYTHON_RELAY, *argv]
        pane = seat.tmux.session("issue-15", argv)
        if relay == "script":  # it outlives its terminal
            pid = int(seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_pid}"))
            stack.callback(os.kill, pid, signal.SIGKILL)
        until(lambda: PROMPT in seat.tmux.run("capture-pane", "-p", "-t", pane), "the shell's prompt")
        yield pane


@contextlib.contextmanager
def _sshd(folder):
    """Run an ssh server on loopback with throwaway keys, and yield the command that signs in to it."""
    folder.mkdir()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as its service would
    port = free_port()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nPermitUserRC no\nSetEnv HOME={folder}\n"
    )
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    with subprocess.Popen([sshd, "-D", "-f", folder / "config"]) as server:
        try:
            until(lambda: _listens(port), "sshd to listen")
            identity = ["-i", folder / "user", "-o", "IdentitiesOnly=yes", "-o", f"UserKnownHostsFile={folder}/known"]
            yield ["ssh", "-t", "-F", "/dev/null", *identity, "-p", port, "127.0.0.1"]
        finally:
            server.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
