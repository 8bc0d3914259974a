import subprocess
import sys
from pathlib import Path

import pytest

from ops.faults import checker, kinds, launcher

SENT = {1: ("a", "left"), 2: ("a", "left"), 3: ("b", "right")}


def prompt(*numbers, pid=1, marked=False):
    return {"text": "\n".join([checker.REPEAT * marked, *(f"> event {number}" for number in numbers)]), "pid": pid}


@pytest.mark.parametrize(
    ("left", "failures", "repeats"),
    [
        ([prompt(1, 2)], [], 0),
        ([prompt(1), prompt(1, 2, pid=2, marked=True)], [], 1),
        ([prompt(1)], ["lost"], 0),
        ([prompt(2), prompt(1)], ["out of order"], 0),
        ([prompt(1, 2, 3)], ["in a wrong pane"], 0),
        ([prompt(1, 2), prompt(2, pid=2)], ["twice"], 0),
        ([prompt(1, 2), prompt(2, marked=True)], ["twice"], 0),
    ],
)
def test_the_checker_names_each_failure(left, failures, repeats):
    verdict = checker.check(SENT, {"left": left, "right": [prompt(3)]})
    assert (list(verdict.failures), verdict.repeats) == (failures, repeats)


def test_a_step_that_was_renamed_is_an_error(monkeypatch):
    launcher.check_names()
    monkeypatch.delattr("router.terminal.Terminal.spawn")
    with pytest.raises(AttributeError, match="spawn"):
        launcher.check_names()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "arguments",
    [[len(kinds.KINDS)], [len(kinds.AIMS), "kill_serve_at_a_step"]],
    ids=["each kind of fault", "a kill at each step"],
)
def test_a_short_run_loses_nothing(arguments):
    argv = [sys.executable, "-m", "ops.faults", "--seed", "1", "--faults", *map(str, arguments)]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
