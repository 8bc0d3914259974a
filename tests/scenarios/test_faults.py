"""One fault at a time. `ops/chaos` has them at random moments."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from registry.files import locked
from tests.support import agent
from tests.support.payloads import comment, pull, pull_comment, ref
from tests.support.waiting import until

ISSUE, PULL, OTHER = ref(15), ref(16), ref(14)


@pytest.mark.parametrize(("look_holds_for", "marked"), [(600, False), (0, True)])
def test_a_prompt_that_was_never_read_waits_and_outlives_its_pane(seat, look_holds_for, marked):
    """Given an agent that reads nothing, when comments come for it and for another, and its pane is replaced,
    then its own wait with the reason, the other's arrives, and the new agent hears both of its own, in order.
    The first is marked only if our last look at it is too old to tell."""
    seat.serve(f"from router.transports import paste; paste.UNREAD_HOLDS_FOR = {look_holds_for}")
    pane = seat.adopt(ISSUE, options=["--deaf"])
    seat.adopt(OTHER)
    first = seat.send(comment("one"))
    seat.waits(first, "has not read its input")
    seat.send(comment("two"), comment("free", 14))
    seat.hears(OTHER, "> free")
    seat.waits(first, "has not read its input")
    seat.tmux.run("kill-pane", "-t", pane)
    seat.adopt(ISSUE)
    assert ("Possible repeat" in seat.hears(ISSUE, "> two")) == marked
    assert seat.heard(ISSUE) == ["one", "two"]


def test_a_prompt_that_was_never_read_outlives_its_agent(seat):
    """Given an agent that reads nothing, when it is ended and started again in the same pane,
    then the new one hears the comment, which was never typed and so is not marked."""
    deaf, well = (" ".join(agent.argv(f"'{seat.log_of(ISSUE)}'", *options)) for options in (["--deaf"], []))
    pane = seat.tmux.session("twice", ["sh", "-c", f"{deaf}; {well}; exit"])
    until(lambda: "READY" in seat.tmux.run("capture-pane", "-p", "-t", pane))
    seat.run("sessions", "register", ISSUE, "--target", "twice", "--harness", "mine")
    seat.waits(seat.serve().send(comment("one")), "is not reading its input")
    seat.stop()
    shell = seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_pid}")
    os.kill(int(Path(f"/proc/{shell}/task/{shell}/children").read_text()), signal.SIGKILL)
    until(lambda: seat.tmux.run("capture-pane", "-p", "-t", pane).count("READY") == 2)
    assert "Possible repeat" not in seat.serve().hears(ISSUE, "> one")


def test_a_file_that_cannot_be_written_is_a_wait(seat):
    """Given no way to write an agent's own files, when a pull request needs an agent,
    then its comment waits, and arrives there once they can be written."""
    seat.serve().adopt(ISSUE)
    (seat.home / "agents").touch()
    key = seat.send(pull("opened", body="Closes #15"), pull_comment("one"))
    seat.waits(key, "agents")
    (seat.home / "agents").unlink()
    seat.hears(PULL, "> one")


def test_a_record_that_cannot_be_written_is_not_held_against_its_agent(seat):
    """Given a pull request whose agent has exited, when its record cannot be written for more tries than an agent has,
    then the comment waits, and goes to a new agent of its own once it can."""
    seat.serve().adopt(ISSUE)
    seat.send(pull("opened", body="Closes #15"), pull_comment("one"))
    until(lambda: "delivered" in seat.log and seat.record(ISSUE)["pullRequests"][0]["lastEventAt"])
    seat.tmux.run("kill-session", "-t", "=octo-repo-16")
    blocker = seat.home / "sessions/.locks" / f".{seat.record_file(ISSUE).name}.tmp"
    blocker.mkdir()
    seat.waits(seat.send(pull_comment("two")), "cannot be written")
    with pytest.raises(AssertionError, match="waited"):
        until(lambda: "instead" in seat.log, timeout=5)
    blocker.rmdir()
    seat.hears(PULL, "> two")


def test_our_own_deaths_are_not_held_against_an_agent(seat):
    """Given a pull request's comment, when the router dies just before it starts the agent, time after time,
    then the comment still goes to an agent of its own."""
    seat.serve().adopt(ISSUE)
    seat.run("sessions", "pause", ISSUE)
    seat.send(pull("opened", body="Closes #15"), pull_comment("one"))
    seat.stop()
    dying = "import os; from router.tmux import TmuxServer; TmuxServer.spawn = lambda *_: os._exit(9)"
    for args in (["sessions", "resume", ISSUE], ["poll"], ["poll"]):
        command = [sys.executable, "-c", f"{dying}; import router.__main__", *args]
        assert subprocess.run(command, env=seat.env).returncode == 9
    seat.serve().hears(PULL, "> one")


def test_a_command_that_dispatches_leaves_it_to_a_serve_that_starts(seat):
    """Given a poll that is kept dispatching by an agent that is slow to start, when `serve` starts,
    then the poll ends, long before its timeout."""
    seat.serve().adopt(ISSUE, options=["--silent"])
    seat.waits(seat.send(comment("one")), "READY")
    seat.stop()
    long_wait = "from router.operations import dispatching; dispatching.WAIT_FOR_AGENTS = 1e6; import router.__main__"
    with subprocess.Popen([sys.executable, "-c", long_wait, "poll"], env=seat.env) as poll:
        try:
            until(lambda: re.search(rf"FLOCK.* {poll.pid} .*:{_inode(seat)} ", Path("/proc/locks").read_text()))
            seat.serve()
            assert poll.wait(60) == 0
        finally:
            poll.kill()


def _inode(seat):
    return (seat.home / "dispatch.lock").stat().st_ino


def test_healthz_fails_while_the_dispatcher_is_stuck(seat):
    """Given a process that keeps the dispatch lock, when a comment comes,
    then it is accepted but `/healthz` fails; and once the lock is free, it arrives and all is well."""
    seat.adopt(ISSUE)
    with locked(seat.home / "dispatch.lock"):
        seat.serve(after="from router.dispatch import scheduler; scheduler.STUCK_AFTER = 3")
        seat.post(comment("one"))
        until(lambda: seat.http.get(f"{seat.url}/healthz").status_code == 503)
        assert seat.http.get(f"{seat.url}/healthz").json() == {"error": "the dispatcher is stuck"}
    seat.hears(ISSUE, "> one")
    until(lambda: seat.http.get(f"{seat.url}/healthz").status_code == 200)


@pytest.mark.parametrize("part", ["an index", "the header"])
def test_a_damaged_inbox_is_kept_and_doctors_advice_works(seat, part):
    """Given a damaged inbox when doctor's advice is followed to the letter,
    then the old file is as it was, and the same pane hears what comes next."""
    seat.serve().adopt(ISSUE)
    inbox, old = seat.home / "inbox.sqlite3", seat.work / "OLD"
    seat.send(comment("told"))
    until(lambda: "delivered" in seat.log)
    seat.stop()
    with contextlib.closing(sqlite3.connect(inbox)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'deliveries_pending'")
    with inbox.open("r+b") as file:
        file.seek((page - 1) * 4096 if part == "an index" else 0)
        file.write(b"\xff" * 100)
    damaged = inbox.read_bytes()
    assert "router doctor" in seat.run("poll", status=1).stderr

    advice = " ".join(seat.run("doctor", status=1).stdout.split())
    assert "stop the router, move inbox.sqlite3* to another folder and keep them, then start it again" in advice
    old.mkdir()
    for path in seat.home.glob("inbox.sqlite3*"):
        path.rename(old / path.name)
    seat.serve().send(comment("new"))
    seat.hears(ISSUE, "> new")
    assert (seat.heard(ISSUE), (old / inbox.name).read_bytes()) == (["told", "new"], damaged)
    assert "damaged" not in seat.run("doctor", status=None).stdout.replace(str(seat.folder), "")
