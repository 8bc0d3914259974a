"""Where the real programs that tests run are found. `ops/test` installs them."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS_BIN = Path(os.environ.get("ROUTER_TOOLS") or CHECKOUT / ".tools").resolve() / "bin"
# Never taken from elsewhere: a developer's own agent is another version, and may be signed in to a real service.
PINNED = ("gitea", "node", "pi", "claude", "codex")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/opt/homebrew/bin"


def tool(name):
    """The path of a program. A missing one fails the test."""
    folders = TOOLS_BIN if name in PINNED else os.pathsep.join([str(TOOLS_BIN), *os.get_exec_path(), SYSTEM_PATH])
    found = shutil.which(name, path=folders)
    if found is None:
        pytest.fail(f"{name} is not installed: run ops/test, which installs it", pytrace=False)
    return Path(found)


def tool_path():
    """A PATH for a clean environment, on which the pinned programs hide any others of their names."""
    for name in PINNED:
        tool(name)
    folders = [str(TOOLS_BIN), str(tool("tmux").parent), str(tool("git").parent), *SYSTEM_PATH.split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(folders))
