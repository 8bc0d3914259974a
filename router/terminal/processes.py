"""The processes that have a pane's keyboard: its terminal's foreground process group."""

import contextlib
import os
import re
import select
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from router.terminal import client
from router.terminal.panes import Pane

START_SECONDS = 5.0
_AWAITS_INPUT = re.compile(r"wait_woken|tty_read|select|sys_poll|poll_schedule|^0$")  # 0: the kernel does not say


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    state: str  # the first letter that `ps` shows: R running, S or I asleep, T stopped
    argv: list[str]


def foreground(pane: Pane) -> list[Process]:
    if pane.dead:
        return []
    found = from_proc(pane) if sys.platform == "linux" else from_ps(pane)
    return [process for process in found if process.argv and process.state != "Z"]


def in_line_mode(pane: Pane) -> bool:
    try:
        with _terminal_of(pane) as terminal:
            return bool(termios.tcgetattr(terminal)[3] & termios.ICANON)
    except (OSError, termios.error):
        return False  # the pane has just ended, and the guard will say so


def has_unread_input(pane: Pane) -> bool:
    """False too if its terminal has ended, or is not ours to open."""
    try:
        with _terminal_of(pane) as terminal:
            watcher = select.poll()
            watcher.register(terminal, select.POLLIN)
            events = dict(watcher.poll(0)).get(terminal, 0)
    except OSError:
        return False
    return events == select.POLLIN


def is_a_job(pane: Pane) -> bool:
    """Whether a shell waits behind the foreground program, and will read what that leaves. Only Linux can deny it."""
    try:
        return int(_stat(pane.pid)[5]) != pane.pid
    except OSError:
        return True


def is_starting(pane: Pane) -> bool:
    """Whether the foreground program is new, and has neither taken the terminal over nor begun to read lines.

    What is typed then is dropped or left unsubmitted. Only Linux tells.
    """
    if sys.platform != "linux" or not in_line_mode(pane):
        return False
    try:
        group = foreground(pane)
        started = min((int(_stat(process.pid)[19]) for process in group), default=0) / os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(time.CLOCK_BOOTTIME) - started < START_SECONDS and not any(map(_reads, group))
    except OSError:
        return False


def from_proc(pane: Pane) -> list[Process]:
    try:
        group = int(_stat(pane.pid)[5])
    except OSError:
        return []
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208 (a Path for each costs too much)
        with contextlib.suppress(OSError):  # it has just ended
            if os.getpgid(pid) == group:
                state, parent, *_ = _stat(pid)
                argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0")
                found.append(Process(pid, int(parent), state.decode(), argv.split("\0") if argv else []))
    return found


def from_ps(pane: Pane) -> list[Process]:
    """For systems without /proc. `ps` does not show where a word with a space in it ends."""
    argv = ["/bin/ps", "-ww", "-t", pane.tty.removeprefix("/dev/"), "-o", "pid=,ppid=,stat=,args="]
    try:
        listing = subprocess.run(argv, capture_output=True, timeout=client.TIMEOUT).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise client.TmuxError(f"cannot tell what runs in the pane: {error}") from error
    rows = (os.fsdecode(line).split() for line in listing.splitlines())
    return [Process(int(pid), int(parent), state[0], words) for pid, parent, state, *words in rows if "+" in state]


@contextlib.contextmanager
def _terminal_of(pane: Pane) -> Iterator[int]:
    descriptor = os.open(pane.tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _reads(process: Process) -> bool:
    return process.state == "S" and bool(_AWAITS_INPUT.search(Path(f"/proc/{process.pid}/wchan").read_text()))


def _stat(pid: int) -> list[bytes]:
    """The fields after the program's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
