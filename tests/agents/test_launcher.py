import subprocess
import sys
from pathlib import Path

import pytest

from registry import Ref
from router.agents import launcher
from router.home import Home


@pytest.mark.parametrize("names", [["ROUTER_HOME"], ["XDG_CONFIG_HOME", "XDG_STATE_HOME"]])
def test_an_agent_and_its_mcp_server_find_our_home_whatever_they_inherit(names, monkeypatch, tmp_path):
    monkeypatch.delenv("ROUTER_HOME", raising=False)
    for name in names:
        monkeypatch.setenv(name, str(tmp_path / name))
    home, inherited = Home.find(), {"ROUTER_HOME": "/another", "HOME": str(tmp_path)}
    ask = [sys.executable, "-c", "from router.home import Home; print(Home.find())"]
    mcp = launcher.mcp_command(home)
    in_pane = inherited | launcher.environment(home, Ref.parse("github:octo/repo#15"), Path())
    for argv, env in ((ask, in_pane), ([*mcp[: mcp.index(sys.executable)], *ask], inherited)):
        assert subprocess.check_output(argv, env=env, text=True) == f"{home}\n"
