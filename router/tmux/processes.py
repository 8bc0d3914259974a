"""The processes that have a pane's keyboard: its terminal's foreground process group."""

import contextlib
import os
import re
import select
import subprocess
import sys
import termios
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from router.tmux import client
from router.tmux.panes import Pane

START_SECONDS = 5.0
_MAKES_A_TERMINAL = {"script", "sudo", "su", "doas"}
_READING, _POLLING, _EPOLLING = map(re.compile, ("wait_woken|tty_read", "select|sys_poll|poll_schedule", "ep(_p)?oll"))


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    state: str  # the first letter that `ps` shows: R running, S or I asleep, T stopped
    argv: list[str]
    tty: str


def foreground(pane: Pane) -> list[Process]:
    """Return the pane's foreground group, and after it that of each terminal that `script` or `sudo` made within."""
    if pane.dead:
        return []
    found = from_proc(pane.pid, pane.tty) if sys.platform == "linux" else from_ps(pane)
    return [process for process in found if process.argv and process.state != "Z"]


def in_line_mode(tty: str) -> bool:
    try:
        with _opened(tty) as terminal:
            return bool(termios.tcgetattr(terminal)[3] & termios.ICANON)
    except (OSError, termios.error):
        return False  # the pane has just ended, and the guard will say so


def has_unread_input(tty: str) -> bool:
    """False too if the terminal has ended, or is not ours to open."""
    try:
        with _opened(tty) as terminal:
            watcher = select.poll()
            watcher.register(terminal, select.POLLIN)
            events = dict(watcher.poll(0)).get(terminal, 0)
    except OSError:
        return False
    return events == select.POLLIN


def uses(process: Process, tty: str) -> bool:
    """Return True if the terminal is the process's input, or may be: only Linux tells, and only of our own."""
    try:
        files = _open_files(process.pid)
    except OSError:
        return True
    return files.get("0") == tty or "/dev/tty" in files.values()


def holds_a_terminal(process: Process) -> bool:
    """Return True if the process has the controlling end of a terminal open."""
    try:
        return any(path.endswith("/ptmx") for path in _open_files(process.pid).values())
    except OSError:
        return False


def awaits_input(process: Process, tty: str) -> bool:
    """Return True if a thread of the process waits for the terminal, or it sleeps and the system does not say why."""
    if process.state in "Tt":
        return False
    folder = Path(f"/proc/{process.pid}")
    try:
        places = (folder / "wchan").read_text()
        if places == "0" and _stat(process.pid)[0] == b"S" and (folder / "wchan").read_text() == "0":
            return True
        if _READING.search(places) and _is_being_read(tty):
            return True
        places = " ".join(path.read_text() for path in folder.glob("task/*/wchan"))
        return bool(
            (_READING.search(places) and _is_being_read(tty))
            or (_POLLING.search(places) and uses(process, tty))
            or (_EPOLLING.search(places) and _is_in_epoll(process.pid, tty))
        )
    except OSError:
        return process.state in "SI" and not (folder / "wchan").exists()


def read_counts(pids: Collection[int]) -> dict[int, int]:
    """Return how many bytes each process has read, from any file. Empty unless Linux tells of every one."""
    try:
        counts = {pid: int(Path(f"/proc/{pid}/io").read_bytes().split()[1]) for pid in pids}
    except OSError:
        return {}
    return counts if any(counts.values()) else {}


def is_starting(pane: Pane) -> bool:
    """Whether the foreground program is new, and has neither taken the terminal over nor begun to read lines.

    What is typed then is dropped or left unsubmitted. Only Linux tells.
    """
    if sys.platform != "linux" or not in_line_mode(pane.tty):
        return False
    try:
        group = foreground(pane)
        started = min((int(_stat(process.pid)[19]) for process in group), default=0) / os.sysconf("SC_CLK_TCK")
        is_new = time.clock_gettime(time.CLOCK_BOOTTIME) - started < START_SECONDS
        return is_new and not any(awaits_input(process, process.tty) for process in group)
    except OSError:
        return False


def from_proc(leader: int, tty: str) -> list[Process]:
    try:
        group = int(_stat(leader)[5])
    except OSError:
        return []
    found = []
    for pid in _pids():
        with contextlib.suppress(OSError):  # it has just ended
            if os.getpgid(pid) == group:
                state, parent, *_ = _stat(pid)
                argv = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0")
                found.append(Process(pid, int(parent), state.decode(), argv.split("\0") if argv else [], tty))
    makers = {process.pid for process in found if process.argv and PurePath(process.argv[0]).name in _MAKES_A_TERMINAL}
    return found + _within(makers, tty) if makers else found


def _within(parents: Collection[int], tty: str) -> list[Process]:
    """Return the foreground of the terminal that one of these processes has made for its child."""
    for pid in _pids():
        with contextlib.suppress(OSError):
            _, parent, _, _, device, *_ = _stat(pid)
            inner = f"/dev/pts/{os.minor(int(device))}"
            if int(parent) in parents and int(device) and inner != tty:
                return from_proc(pid, inner)
    return []


def from_ps(pane: Pane) -> list[Process]:
    """For systems without /proc. `ps` does not show where a word with a space in it ends."""
    argv = ["/bin/ps", "-ww", "-t", pane.tty.removeprefix("/dev/"), "-o", "pid=,ppid=,stat=,args="]
    try:
        listing = subprocess.run(argv, capture_output=True, timeout=client.TIMEOUT).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise client.TmuxError(f"cannot tell what runs in the pane: {error}") from error
    rows = (os.fsdecode(line).split() for line in listing.splitlines())
    return [Process(int(pid), int(up), state[0], words, pane.tty) for pid, up, state, *words in rows if "+" in state]


@contextlib.contextmanager
def _opened(tty: str) -> Iterator[int]:
    descriptor = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_being_read(tty: str) -> bool:
    """A blocked reader holds a lock of the terminal's, so that even a read of no bytes would have to wait."""
    try:
        with _opened(tty) as terminal:
            os.read(terminal, 0)
    except BlockingIOError:
        return True
    return False


def _is_in_epoll(pid: int, tty: str) -> bool:
    files = _open_files(pid)
    polls = (Path(f"/proc/{pid}/fdinfo/{number}") for number, path in files.items() if "eventpoll" in path)
    watched = (number for poll in polls for number in re.findall(r"tfd: +(\d+)", poll.read_text()))
    return any(files.get(number) in (tty, "/dev/tty") for number in watched)


def _open_files(pid: int) -> dict[str, str]:
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            files[link.name] = str(link.readlink())
    return files


def _pids() -> Iterator[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208 (a Path for each costs too much)


def _stat(pid: int) -> list[bytes]:
    """The fields after the program's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
