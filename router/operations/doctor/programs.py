"""Checks of the programs that a seat runs."""

import re
import shutil
from collections.abc import Iterator
from importlib.util import find_spec

from registry import Store
from router.config.extras import how_to_add
from router.errors import ConfigError
from router.harnesses import Harnesses
from router.operations.doctor.findings import Finding, Patient, fault, note, ok
from router.terminal import Terminal, TmuxError

OLDEST_TMUX = (3, 2)  # the first to set variables for a new session


def tmux(patient: Patient) -> Iterator[Finding]:
    terminal = Terminal(patient.config.tmux.socket)
    install = "install tmux {}.{} or later, with your package manager".format(*OLDEST_TMUX)
    try:
        version = terminal.version()
    except TmuxError as error:
        yield fault(str(error), install)
        return
    if (number := re.search(r"(\d+)\.(\d+)", version)) and (int(number[1]), int(number[2])) < OLDEST_TMUX:
        yield fault(f"tmux {version} is too old", install)
        return
    try:
        panes = terminal.panes()
    except TmuxError as error:
        yield fault(str(error), "see that tmux.socket is your own server's, and that `tmux ls` answers there")
    else:
        yield ok(f"{version}, panes on {patient.config.tmux.socket or 'the default server'}: {len(panes)}")


def harnesses(patient: Patient) -> Iterator[Finding]:
    """Those that the config or a live record would have us start."""
    config = patient.config
    try:
        catalog = Harnesses(config)
    except ConfigError as error:
        yield fault(str(error), f"correct {patient.home.config_file}")
        return
    names = {record.harness for record in Store(patient.home.sessions).scan().records if record.live}
    names |= {*config.harnesses, config.routing.harness if config.routing.spawn != "never" else ""}
    for name in sorted(names - {""}):
        if not (harness := catalog.get(name)):
            yield note(f"{name}, which a record names, is unknown, so we start none", f"define [harnesses.{name}]")
        elif found := shutil.which(harness.program):
            yield ok(f"{name}: {found}")
        else:
            fix = f"install it, or give its full path in harnesses.{name}.argv"
            yield fault(f"{name}: {harness.program} is not on the PATH", fix)
    if names - {""} and not find_spec("mcp"):
        yield note("agents get no coordinator's tools without the mcp extra", how_to_add("mcp"))
