"""The script that starts an agent in a session of its own."""

import itertools
import secrets
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from router.tmux.panes import ALIVE, STAMP, Pane, mark, same_pane, session_name
from router.tmux.script import all_of, chain, command, equals, literal, when

COLUMNS, ROWS = 200, 50
CREATED = f"created-{secrets.token_hex(4)}"  # the line that `create` prints if it made a session


def free_name(name: str, taken: Collection[str]) -> str:
    name = session_name(name.replace(":", "-"))
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def remove(pane: Pane, *conditions: str) -> str:
    return when(all_of(same_pane(pane), *conditions), command("kill-pane", "-t", pane.id), target=pane.id)


def create(
    name: str,
    stamp: str,
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    hidden: Collection[str],
    *conditions: str,
) -> str:
    """Make the session and stamp its pane in one script, unless a live pane has the stamp by then.

    A user's hooks run in between, and may split, rename or rearrange the session. So the pane is known by a random
    word in its command. It is tried at once as the active pane, before a program that fails can take the pane with it,
    and then looked for among all.
    """
    holders = _each_pane(all_of(equals(STAMP, stamp), ALIVE), "1")
    variables = [word for key, value in env.items() for word in ("-e", f"{key}={value}")]
    place = ("-s", name, "-n", name, "-c", literal(str(cwd)), "-x", COLUMNS, "-y", ROWS)
    word = f"ROUTER_{secrets.token_hex(8)}"
    is_new = f"#{{m:*{word}*,#{{=60:pane_start_command}}}}"
    hole = secrets.token_hex(8)
    wherever = literal(_claim(hole, is_new, stamp)).replace(hole, f"#{{s/ .*//:{_each_pane(is_new, '#{pane_id} ')}}}")
    return when(
        all_of(equals(holders, ""), *conditions),
        command("new-session", "-dPF", CREATED, *place, *variables, "--", *_without([word, *hidden], argv)),
        _claim(f"={name}:", is_new, stamp),
        command("run-shell", "-C", wherever),
    )


def _claim(target: str, is_new: str, stamp: str) -> str:
    """Return the commands that stamp and set up a new pane. Each checks its target, as a hook may run between them."""
    steps = (
        mark(target, "stamp", stamp),
        command("set-option", "-p", "-t", target, "remain-on-exit", "on"),
        command("set-option", "-t", target, "destroy-unattached", "off"),
        command("copy-mode", "-q", "-t", target),  # a new server shows its config's errors over its first pane
    )
    return chain(*(when(is_new, step, target=target) for step in steps))


def _each_pane(condition: str, shown: str) -> str:
    return "#{S:#{W:#{P:#{?" + f"{condition},{shown}," + "}}}}"


def _without(names: Collection[str], argv: Sequence[str]) -> list[str]:
    """Wrap `argv` to run without these variables. `env` also keeps tmux from handing a single word to a shell."""
    unset = [word for name in names for word in ("-u", name)]
    shield = ["nice", "-n", "0", "--"] if "=" in argv[0] else []  # or `env` takes the program for a variable
    return ["/usr/bin/env", *unset, "--", *shield, *argv]
