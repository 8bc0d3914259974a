"""How an agent, its hooks and its tools find this seat. The tmux server may have been started with other settings."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from registry import Ref
from router.harnesses import activity
from router.home import Home


def environment(home: Home, ref: Ref, activity_file: Path) -> dict[str, str]:
    """Other programs read the XDG variables too, so only those that we were given are handed on."""
    env = {name: value for name, value in _place(home).items() if name == "ROUTER_HOME" or name in os.environ}
    env |= {activity.VARIABLE: str(activity_file), "ROUTER_REF": str(ref)}
    if not shutil.which("router"):
        env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    return env


def mcp_command(home: Home) -> tuple[str, ...]:
    """It names the home itself, since a harness may hand its servers next to no variables."""
    place = (f"{name}={value}" for name, value in _place(home).items())
    return ("/usr/bin/env", *place, sys.executable, "-P", "-m", "router", "mcp") if find_spec("mcp") else ()


def _place(home: Home) -> dict[str, str]:
    config = home.config_file.parent
    if config == home.state:
        return {"ROUTER_HOME": str(home.state)}
    return {"ROUTER_HOME": "", "XDG_CONFIG_HOME": str(config.parent), "XDG_STATE_HOME": str(home.state.parent)}
