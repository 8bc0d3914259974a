"""Who would get what is typed into a pane now, from its processes and its terminal's modes."""

from dataclasses import dataclass

from router.tmux import processes, programs
from router.tmux.panes import Pane
from router.tmux.processes import Process


@dataclass(frozen=True)
class Keyboard:
    """The foreground of a pane's terminal, or of the terminal that `script` or `sudo` has made within it."""

    tty: str
    group: list[Process]
    line_mode: bool
    alone: bool  # the program is the pane's own process, so no shell comes after it

    @classmethod
    def of(cls, pane: Pane) -> "Keyboard":
        found = processes.foreground(pane)
        tty = found[-1].tty if found else pane.tty
        group = [process for process in found if process.tty == tty]
        alone = any(process.pid == pane.pid and programs.is_self_contained(process) for process in group)
        return cls(tty, group, processes.in_line_mode(tty), alone)

    @property
    def intruder(self) -> str:
        """The name of a shell, an editor or a pager that has the terminal, if one has."""
        found = (p for p in self.group if programs.takes_commands(p) and processes.uses(p, self.tty))
        return next((programs.program_name(process.argv) for process in found), "")

    @property
    def relay(self) -> str:
        """The name of a program, such as `ssh`, that passes the keys on to one that we cannot see."""
        named = ((programs.program_name(process.argv), process) for process in self.group)
        return next((name for name, p in named if programs.is_relay(name) and processes.uses(p, self.tty)), "")

    @property
    def has_inner_terminal(self) -> bool:
        """Whether the program runs another on a terminal of its own, to which it may pass the keys."""
        return any(map(processes.holds_a_terminal, self.group))

    @property
    def awaited(self) -> bool:
        """Whether a process is waiting for input from the terminal."""
        return any(processes.awaits_input(process, self.tty) for process in self.group)

    def read_counts(self) -> dict[int, int]:
        """How many bytes each process has read so far, from any file. Empty if the system does not say."""
        return processes.read_counts([process.pid for process in self.group])
