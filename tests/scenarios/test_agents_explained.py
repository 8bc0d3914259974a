"""What the user is shown of an agent that has not started."""

from tests.support import payloads
from tests.support.payloads import issue, ref
from tests.support.repos import checkout_with_origin


def test_a_start_that_waits_its_turn_shows_as_starting(seat):
    """Given room for one agent, when a second issue is labelled, then the listing has it as starting, and says why."""
    repos = [{"forge": "github", "name": "octo/repo", "checkout": str(seat.work)}]
    seat.configure(routing={"spawn": "labeled", "max_agents": 1}, repos=repos)
    seat.serve().send(issue("labeled", label="agent"))
    seat.waits(seat.send(issue("labeled", 17, label="agent")), "max_agents")
    assert " starting " in next(row for row in seat.run("sessions", "list").stdout.splitlines() if "#17" in row)


def test_explain_says_why_the_work_item_heard_for_its_pull_request(seat):
    """Given a pull request whose branch cannot be found, when it gets a comment,
    then the work item's agent hears it, and `explain` gives the cause."""
    checkout, _ = checkout_with_origin(seat.folder)
    seat.configure(repos=[{"forge": "github", "name": "octo/repo", "checkout": str(checkout)}])
    seat.serve().run("sessions", "start", ref(15))
    key = seat.send(payloads.pull("opened", body="Closes #15"), payloads.pull_comment("on the change"))
    seat.hears(ref(15), "on the change")
    assert f"meant for {ref(16)}, and goes to {ref(15)} instead: there is no commit" in seat.run("explain", key).stdout
