"""A seat whose repository has a loop, and an agent's part in walking one."""

import time
from pathlib import Path

import router.loops
from router.loops import graphs
from tests.support.payloads import REPO, ref
from tests.support.waiting import until

ISSUE = ref(15)
OUTER = graphs.load(Path(router.loops.__file__).with_name("work-item.toml"))
INNER = graphs.load(Path(router.loops.__file__).with_name("pull-request.toml"))


def turn_on(seat, loop="standard"):
    seat.configure(repos=[{"forge": "github", "name": REPO, "loop": loop}])
    return seat


def given(hook, seconds_ago=0):
    """The comment or review, dated by the real clock: gates ask when it was given."""
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))
    words = hook[1].get("review") or hook[1]["comment"]
    words.update(created_at=at, updated_at=at, submitted_at=at)
    return hook


def write_artifacts(specs, node, own=".", verdict="pass"):
    for artifact in node.artifacts:
        path = specs / artifact.file.replace("{pr}", own)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"## {name}\nDone.\n" for name in artifact.sections) + f"## Verdict\n{verdict}\n")


class Walk:
    """One loop, through the real commands."""

    def __init__(self, seat, pr=None, item=ISSUE):
        self.seat, self.pr = seat, pr
        self.which = [item, *(["--pr", pr] if pr else [])]
        self.specs = seat.work / "docs/specs" / f"issue-{item.rpartition('#')[2]}"

    def run(self, verb, *args, **options):
        return self.seat.run("loop", verb, *self.which, *args, **options)

    def status(self):
        return self.seat.json("loop", "status", *self.which)

    def put_at(self, node):
        self.run("force", "--to", node, "--reason", "to get here")
        return self

    def reaches(self, node):
        return until(lambda: (status := self.status())["node"] == node and status, f"{self.which} to reach {node}")

    def noted(self, action):
        return until(lambda: [step for step in self.status()["trail"] if step["action"] == action], action)[-1]

    def work_up_to(self, goal):
        graph, name = INNER if self.pr else OUTER, self.status()["node"]
        while name != goal:
            write_artifacts(self.specs, graph.nodes[name], f"pr-{self.pr}")
            name = self.seat.json("loop", "advance", *self.which)["node"]
