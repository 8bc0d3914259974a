"""The script that starts an agent in a session of its own."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from router.terminal.panes import ALIVE, STAMP, Pane, mark, same_pane, session_name
from router.terminal.script import all_of, command, equals, literal, when

COLUMNS, ROWS = 200, 50


def free_name(name: str, taken: Collection[str]) -> str:
    name = session_name(name.replace(":", "-"))
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def without(names: Collection[str], argv: Sequence[str]) -> list[str]:
    """`argv`, run without these variables. `env` also keeps tmux from handing a single word to a shell."""
    unset = [word for name in names for word in ("-u", name)]
    shield = ["nice", "-n", "0", "--"] if "=" in argv[0] else []  # or `env` takes the program for a variable
    return ["/usr/bin/env", *unset, "--", *shield, *argv]


def remove(pane: Pane, *conditions: str) -> str:
    return when(all_of(same_pane(pane), *conditions), command("kill-pane", "-t", pane.id), target=pane.id)


def create(name: str, stamp: str, argv: Sequence[str], cwd: Path, env: Mapping[str, str], *conditions: str) -> str:
    """Make the session and stamp it in one step, unless a live pane has the stamp by then."""
    holders = "#{S:#{W:#{P:#{?" + all_of(equals(STAMP, stamp), ALIVE) + ",1,}}}}"
    variables = [word for key, value in env.items() for word in ("-e", f"{key}={value}")]
    place = ("-s", name, "-n", name, "-c", literal(str(cwd)), "-x", COLUMNS, "-y", ROWS)
    target = f"={name}:"
    return when(
        all_of(equals(holders, ""), *conditions),
        command("new-session", "-d", *place, *variables, "--", *argv),
        mark(target, "stamp", stamp),
        command("set-option", "-p", "-t", target, "remain-on-exit", "on"),
        command("set-option", "-t", target, "destroy-unattached", "off"),
        command("copy-mode", "-q", "-t", target),  # a new server shows its config's errors over its first pane
    )
