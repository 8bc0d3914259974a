"""A person's close or stop: the agent is interrupted, and what waits is withdrawn."""

import signal
import subprocess
import sys

import pytest

from tests.support.agent import entries
from tests.support.console import report
from tests.support.payloads import comment, pull, pull_comment, ref
from tests.support.waiting import until

ISSUE, PULL = ref(15), ref(16)
# It never rests, so only Ctrl-C can end it, and it notes that it got one.
BUSY = "trap 'touch {0}/interrupted; exit' INT; touch {0}/started; echo READY; while :; do date +%N; sleep 0.2; done"
TAKES_ITS_BRIEF = "echo READY; grep -q 'End of delivery'; "  # or `sessions start` would wait for that


def withdrawn(seat, key):
    event = seat.event(key)
    return (event["outcome"], event["deliveries"]) == ("ignored", []) and "withdrawn" in event["reason"]


@pytest.fixture
def busy(seat):
    """A seat whose agent for the issue was started by the router, and is working."""
    harness = {"kind": "command", "argv": ["sh", "-c", TAKES_ITS_BRIEF + BUSY.format(seat.logs)], "ready": "READY"}
    seat.configure(
        harnesses={"mine": harness}, repos=[{"forge": "github", "name": "octo/repo", "checkout": str(seat.work)}]
    )
    seat.run("sessions", "start", ISSUE)
    until((seat.logs / "started").exists, "the agent to start")
    return seat


@pytest.fixture
def working(seat):
    """A seat with an adopted agent."""
    seat.adopt(ISSUE)
    return seat


def test_a_close_withdraws_what_waits_and_spares_an_idle_adopted_agent(working):
    """Given a paused issue with comments waiting for it and its pull request, when a person closes it,
    then both are withdrawn, no agent is started or sent a key, and a resume brings neither back."""
    seat = working.serve()
    seat.send(pull("opened", body="Closes #15"))
    seat.run("sessions", "pause", ISSUE)
    keys = [seat.send(comment("one")), seat.send(pull_comment("two"))]
    seat.run("sessions", "close", ISSUE)
    assert all(withdrawn(seat, key) for key in keys)
    seat.run("sessions", "resume", ISSUE)
    seat.send(comment("three"))
    seat.hears(ISSUE, "three")
    assert (seat.heard(ISSUE), seat.record(ISSUE)["pullRequests"][0]["tmuxTarget"]) == (["three"], "")
    assert seat.json("inbox") == []


def test_an_interrupt_ends_the_turn_and_leaves_the_record_open(busy):
    """Given a working agent, when a person comments `/router interrupt`, then it gets its key and stays listed."""
    busy.serve().send(comment("/router interrupt"))
    until((busy.logs / "interrupted").exists, "the interrupt")
    assert busy.record(ISSUE)["status"] == "active"


def test_an_interrupt_spares_a_resting_agent_that_reports_no_state(seat):
    """Given a started agent that Ctrl-C would end, when `/router interrupt` finds its screen still,
    then it gets no key, and the same process hears the next comment."""
    seat.configure(repos=[{"forge": "github", "name": "octo/repo", "checkout": str(seat.work)}])
    seat.log_of(ISSUE)
    seat.run("sessions", "start", ISSUE)
    seat.serve().send(comment("/router interrupt"), comment("next"))
    seat.hears(ISSUE, "next")
    assert "interrupted the agent" not in seat.log
    assert len({entry["pid"] for entry in entries(seat.log_of(ISSUE))}) == 1


@pytest.mark.parametrize("how", ["command", "command under serve", "comment", "command that is killed"])
def test_a_stop_interrupts_the_agent(busy, how):
    """Given a working agent, when a person stops it in any way, then it is interrupted."""
    if how == "comment":
        key = busy.serve().send(comment("That is enough.\n\n/router stop"))
        assert busy.event(key)["deliveries"] == []
    elif how == "command that is killed":
        dies = "from router.dispatch import outbox; import os; outbox.apply = lambda *_: os.kill(os.getpid(), 9)"
        argv = [sys.executable, "-c", f"{dies}; import router.__main__", "sessions", "close", ISSUE]
        assert subprocess.run(argv, env=busy.env, check=False).returncode == -signal.SIGKILL
        busy.run("poll", status=None)
    else:
        (busy.serve() if "serve" in how else busy).run("sessions", "close", ISSUE)
    until((busy.logs / "interrupted").exists, "the agent to be interrupted")
    assert busy.record(ISSUE)["status"] == "closed"


def test_a_stop_interrupts_an_adopted_agent_that_reports_work(seat):
    """Given an adopted agent whose hook says that it works, when a person closes its record, then it gets Ctrl-C."""
    script = BUSY.format(seat.logs)
    program = f"import subprocess; subprocess.run(['sh', '-c', {script!r}])"  # a shell would not be taken for an agent
    seat.tmux.session("busy", [sys.executable, "-c", program])
    until((seat.logs / "started").exists, "the agent to start")
    seat.run("sessions", "register", ISSUE, "--target", "busy", "--harness", "mine")
    report(seat, ISSUE, "working")
    seat.configure(harnesses={"mine": {"kind": "command", "argv": [sys.executable]}})
    seat.run("sessions", "close", ISSUE)
    until((seat.logs / "interrupted").exists, "the agent to be interrupted")


def test_an_agent_that_closes_its_own_record_finishes_its_turn(busy):
    """Given a working agent, when it closes its own record, then it is not interrupted."""
    busy.run("sessions", "close", ISSUE, env={"ROUTER_REF": ISSUE})
    assert (busy.record(ISSUE)["status"], (busy.logs / "interrupted").exists()) == ("closed", False)
