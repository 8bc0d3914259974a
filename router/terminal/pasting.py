"""The guarded steps that type into a pane. Each is checked and done in one tmux command."""

import secrets

from router.terminal.panes import Pane, in_time, same_pane
from router.terminal.processes import in_line_mode
from router.terminal.script import all_of, chain, command, equals, when
from router.text import QUOTED, clean

LINE_BYTES = 1000  # a terminal in line mode drops what is past 1,023 bytes on macOS, and 4,095 on Linux


def paste(pane: Pane, text: str) -> str:
    return _type(pane, _fit_lines(pane, clean(text)), "-p")


def enter(pane: Pane) -> str:
    return _type(pane, "\r")  # under `synchronize-panes`, `send-keys` would press it in the neighbours too


def guarded(pane: Pane, condition: str, *commands: str) -> str:
    """Do this only if the pane takes input and is as we saw it, and only while we still wait for the answer.

    It prints something if it was done.
    """
    state = equals("#{pane_dead}#{pane_in_mode}#{pane_input_off}#{pane_current_command}", f"000{pane.command}")
    guard = all_of(same_pane(pane), state, in_time(pane), condition)
    return when(guard, *commands, command("display-message", "-p", "done"), target=pane.id)


def refusal(seen: Pane, now: Pane | None) -> str:
    """Why a guard refused, from the pane as it was just afterwards."""
    if now is None or now.stamp != seen.stamp or now.pid not in (seen.pid, 0):
        return "the pane is gone"
    if now.dead:
        return "the pane's program has exited"
    if now.in_mode:
        return "the pane is in copy mode"
    if now.input_off:
        return "the pane's input is turned off"
    if now.command != seen.command:
        return f"the pane now runs {now.command}"
    return "the pane changed just before the paste"


def _type(pane: Pane, text: str, *flags: str) -> str:
    if not text:
        return ""
    buffer = f"router-{secrets.token_hex(8)}"
    return chain(
        command("set-buffer", "-b", buffer, "--", text),
        command("paste-buffer", "-d", "-r", *flags, "-b", buffer, "-t", pane.id),
    )


def _fit_lines(pane: Pane, text: str) -> str:
    lines = text.split("\n")
    if all(len(line.encode()) <= LINE_BYTES for line in lines) or not in_line_mode(pane):
        return text
    return "\n".join(map(_fold, lines))


def _fold(line: str) -> str:
    """Break a long line. The pieces are quoted, so that nobody's text comes to stand at the start of a line."""
    pieces = []
    while line:
        pieces.append(line[:LINE_BYTES].encode()[:LINE_BYTES].decode(errors="ignore"))
        line = line[len(pieces[-1]) :]
    return f"\n{QUOTED}".join(pieces)
