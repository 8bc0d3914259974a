"""Today's router carries on from what a release stored. record.py tells the story that left this state."""

import itertools
import json
import re
import shlex
import subprocess
import time
from datetime import datetime

import pytest

from tests.release.state import ask_console, reopen_pane
from tests.support import agent
from tests.support.payloads import comment, ref
from tests.support.waiting import until

LEAD, CHILD = ref(15), "local:hinge"


def heard(seat, conversation):
    return "\n".join(seat.lines(conversation))


def delivered(seat, key):
    until(lambda: seat.event(key)["outcome"] == "delivered", f"{key} to be delivered")


def test_all_that_was_stored_can_be_read(upgraded):
    """Given a release's state, when it is only looked at, then each event, notice and record is as it was left."""
    seat = upgraded
    events = {event["key"]: event for event in seat.json("events", "list", "--limit", 100)}
    stories = {name: events[key] for name, key in seat.facts["keys"].items()}
    assert {name: (story["outcome"], len(story["deliveries"])) for name, story in stories.items()} == {
        "paused": ("waiting", 1),
        "no room": ("waiting", 1),
        "in flight": ("waiting", 1),
        "unapplied": ("waiting", 1),
        "held": ("waiting", 0),
        "new": ("waiting", 0),
        "dead delivery": ("dead", 1),
        "dead event": ("dead", 0),
    }
    assert "max_agents" in stories["no room"]["deliveries"][0]["reason"]
    assert any(notice["text"] == "The gate needs a decision" for notice in seat.json("inbox"))
    assert seat.json("loop", "status", LEAD)["node"] == "design"
    assert CHILD in seat.run("sessions", "children", LEAD).stdout
    assert "Hinge" in seat.run("sessions", "tasks", "--ref", LEAD).stdout
    assert len(seat.json("sessions", "list")) == 7


@pytest.mark.smoke
def test_unfinished_events_are_heard_once_and_in_order(upgraded):
    """Given a release that was killed with events at every stage, and whose panes are gone,
    when today's router serves, then each is heard once and in order, and the agent is reminded of its brief."""
    seat, keys = upgraded, upgraded.facts["keys"]
    seat.configure(routing={"max_agents": 9})
    assert seat.serve().post(seat.facts["heard"])["duplicate"]
    seat.adopt(ref(20))
    seat.run("sessions", "resume", ref(20))
    seat.hears(LEAD, "not yet planned")
    (seat.folder / "missing").write_text(f"#!/bin/sh\nexec {shlex.join(agent.argv(seat.log_of(ref(21))))}\n")
    (seat.folder / "missing").chmod(0o700)
    seat.run("events", "retry")

    expected = {
        LEAD: ["Mend the gate", "in flight", "not yet planned", "dead event"],
        ref(16): ["links it"],
        ref(20): ["waits first", "waits second", "was held"],
        ref(21): ["dead delivery"],
        ref(22): ["waits for room"],
    }
    for key in keys.values():
        delivered(seat, key)
    for conversation, words in expected.items():
        seat.hears(conversation, words[-1])
        assert re.findall("|".join([*words, "heard before"]), heard(seat, conversation)) == words
    assert "repeat" in seat.hears(LEAD, "in flight")
    assert [pull["workItem"]["ref"] for pull in seat.record(LEAD)["pullRequests"]] == [ref(16)]


def test_a_running_agent_keeps_its_pane_its_hook_and_its_place(upgraded):
    """Given an agent that the release started and that still runs, when today's router serves,
    then that pane hears what comes, its hook line still reports, and it still counts against max_agents."""
    seat, env = upgraded, upgraded.facts["pane"]["env"]
    pane = reopen_pane(seat)
    pid = int(seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_pid}"))
    delivered(seat.serve(), key := seat.send(comment("after the upgrade", id=9000)))
    assert "started by an earlier version" in " ".join(seat.run("explain", key).stdout.split())
    seat.hears(LEAD, "after the upgrade")
    assert {entry["pid"] for entry in agent.entries(seat.log_of(LEAD))} == {pid}
    seat.waits(seat.facts["keys"]["no room"], "max_agents")
    assert seat.prompts(ref(22)) == []

    report = json.dumps({"state": "needs-input"})
    subprocess.run(env["ROUTER_HOOK"], shell=True, env=seat.env | env, input=report, text=True, check=True)
    assert seat.json("sessions", "inspect", LEAD)["state"] == "needs-input"


def test_the_console_token_opens_the_thread_and_approves_the_call(upgraded):
    """Given a token, a thread and a call that waits for approval, when the token is used,
    then the thread has its messages and goes on, and the approved message reaches the child."""
    seat, thread = upgraded, upgraded.facts["thread"]
    seat.configure(routing={"max_agents": 9})
    messages = f"/api/threads/{thread['id']}/messages"
    said = ask_console(seat.serve(), "GET", messages).json()
    assert [message["text"] for message in said] == ["Is the gate shut?", "It is shut."]
    ask_console(seat, "POST", messages, text="And locked?").raise_for_status()
    seat.hears(thread["ref"], "And locked?")

    (call,) = ask_console(seat, "GET", "/api/approvals").json()
    assert [(q["id"], q["kind"]) for q in ask_console(seat, "GET", "/api/questions").json()] == [(call["id"], "call")]
    ask_console(seat, "POST", f"/api/approvals/{call['id']}/approve").raise_for_status()
    seat.hears(CHILD, "sent once approved")


def test_polling_goes_on_from_its_cursor(upgraded, github):
    """Given a cursor, when the forge has a comment from before it and one from after,
    then a poll asks only for what came since, and the later comment alone is heard."""
    seat, saved, repo = upgraded, upgraded.facts["polled"], github.new_repo()
    repo.issues[1], repo.comments = saved["issue"], saved["comments"]
    github.ids = itertools.count(9000)
    seat.configure(repos=[{"forge": "polled", "name": repo.name}])
    read_at = datetime.fromisoformat(saved["issue"]["updated_at"])
    github.offset = read_at.timestamp() + 3600 - time.time()
    repo.comment(1, "polled after")
    seat.adopt(saved["ref"], "polled")

    seat.run("poll")

    seat.hears(saved["ref"], "polled after")
    assert "polled before" not in heard(seat, saved["ref"])
    assert github.asked("issues/comments")[0].headers["If-None-Match"]
