import subprocess
import sys
from pathlib import Path

from tests.support.coordinator import LEAD, pane_environment
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "coordinator.py"


def test_the_coordinator_example_runs(seat):
    env = seat.env | pane_environment(seat, seat.adopt(LEAD))

    def approve_until_done():
        for request in seat.json("approvals", "list"):
            seat.run("approvals", "approve", request["id"])
        return example.poll() is not None

    with subprocess.Popen([sys.executable, EXAMPLE], env=env, stdout=subprocess.PIPE, text=True) as example:
        try:
            until(approve_until_done, "the example to end", 150)
        finally:
            example.kill()
        lines = example.stdout.read().splitlines()
    assert lines[1].startswith("denied entry 1: no harness is known")
    assert lines[-1] == "closed: local:api local:client local:manual"
    assert seat.heard("local:api") == ["Add the endpoint, with tests.", "Name it /v2/items."]
