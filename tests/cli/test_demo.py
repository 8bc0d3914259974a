import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from router.errors import RouterError
from router.operations.demo.stage import staged
from router.operations.demo.story import tell
from tests.support.seat import ROUTER
from tests.support.waiting import until


@pytest.fixture
def scratch():
    """The demo's temporary folder and home. Short, as a socket's path must be."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def start_demo(scratch, **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(scratch), "TMPDIR": str(scratch)} | env
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*ROUTER, "demo"], env=env, text=True, start_new_session=True, **streams)


def assert_nothing_is_left(scratch):
    def processes():
        return subprocess.run(["ps", "axeww"], capture_output=True, errors="replace", check=True).stdout

    assert list(scratch.iterdir()) == []
    until(lambda: f"TMPDIR={scratch}" not in processes(), "the demo's processes to end")


def test_the_demo_tells_its_story_and_cleans_up(scratch):
    """Given a user with a proxy set and tmux settings of their own,
    when they run the demo,
    then each step is shown where it happened, and nothing of theirs is read or left changed."""
    settings = scratch / ".tmux.conf"
    settings.write_text(f"run-shell 'touch {scratch}/read'\n")
    demo = start_demo(scratch, ROUTER_HOME=str(scratch / "mine"), http_proxy="unusable://")
    shown, _ = demo.communicate(timeout=120)
    assert demo.returncode == 0, shown
    assert shown.count("tmux session octo-repo-15") == 2
    assert shown.count("tmux session octo-repo-16") == 1
    assert "octo-bot: It is: the test covers all seven days." in shown
    settings.unlink()
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_cleans_up(scratch, how):
    with start_demo(scratch) as demo:
        next(line for line in demo.stdout if line.startswith("2."))
        os.killpg(demo.pid, how)
        rest = demo.stdout.read()
    assert demo.returncode == 1
    assert "Traceback" not in rest
    assert_nothing_is_left(scratch)


def test_without_tmux_it_says_so(scratch):
    demo = start_demo(scratch, PATH=str(scratch))
    assert "tmux is not on the PATH" in demo.communicate(timeout=60)[0]
    assert demo.returncode == 1


def test_a_step_that_does_not_hold_fails_the_demo():
    with staged() as stage:
        steps = tell(stage)
        next(step for step in steps if "edited away" in step.title)
        stage.router("sessions", "unlink", "github:octo/repo#15", "github:octo/repo#16")
        with pytest.raises(RouterError, match="went nowhere"):
            next(steps)
