"""tmux through libtmux, for commands that a person runs, waits for and can interrupt.

libtmux has no timeouts, so nothing that runs unattended may use this module. It is also slow to import.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import libtmux

from router.tmux.client import TmuxError
from router.tmux.panes import FORMAT, Pane, PaneIndex, parse
from router.tmux.server import TmuxServer
from router.tmux.spawning import COLUMNS, ROWS


class InteractiveTmux:
    """The same server as `tmux`. With a `config_file`, a server that this starts reads only that file."""

    def __init__(self, tmux: TmuxServer, config_file: str | None = None) -> None:
        self._tmux, self._config_file = tmux, config_file

    def version(self) -> str:
        """Return the installed program's version, such as `3.3a`. The server is not asked."""
        return self._run("-V").strip().removeprefix("tmux ")

    def panes(self) -> PaneIndex:
        """Return the server's panes. Raise `TmuxError` if it is suspended, where libtmux alone would wait for ever."""
        has_sessions = self._tmux.has_sessions()
        return PaneIndex(parse(self._run("list-panes", "-a", "-F", FORMAT)) if has_sessions else [])

    def attach(self, pane: Pane) -> None:
        """Show the pane at the caller's terminal. Outside tmux, this replaces the calling process."""
        if self._tmux.runs_this_process():
            self._run("switch-client", "-t", pane.id)
        else:
            # As libtmux's child, a client that is suspended would never give the terminal back to the shell.
            argv = [*self._tmux.argv, "attach-session", "-t", pane.id]
            os.execv(argv[0], argv)

    def new_session(self, name: str, argv: Sequence[str], cwd: Path) -> None:
        self._run("new-session", "-d", "-s", name, "-c", cwd, "-x", COLUMNS, "-y", ROWS, *argv)

    def screen(self, session: str, history: int) -> str:
        """Return the session's screen after `history` rows of scrollback, or "" if there is no such session."""
        return "\n".join(self._server.cmd("-u", "capture-pane", "-p", "-S", -history, "-t", f"={session}:").stdout)

    def kill_server(self) -> None:
        self._server.cmd("kill-server")

    @cached_property
    def _server(self) -> libtmux.Server:
        program, socket = self._tmux.argv[0], self._tmux.socket
        return libtmux.Server("default", socket, self._config_file, tmux_bin=program)

    def _run(self, *words: object) -> str:
        """Run a command and return its output. Without `-u`, tmux garbles names unless the locale is UTF-8."""
        try:
            done = self._server.cmd("-u", *words)
        except (OSError, libtmux.exc.LibTmuxException) as error:
            raise TmuxError(f"tmux could not be run: {error}") from error
        if done.returncode:
            raise TmuxError(f"tmux: {' '.join(done.stderr) or f'it ended with status {done.returncode}'}")
        return "".join(f"{line}\n" for line in done.stdout)
