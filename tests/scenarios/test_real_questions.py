"""What comes back from the real pi, Claude Code and Codex, through the real command and against a mock model."""

import time
from pathlib import Path

from tests.harnesses.test_real_channels import ARGV, NO_CREDIT, last_result, questions
from tests.scenarios.test_questions import asked, settled
from tests.scenarios.test_real_agents import ISSUE, scene  # noqa: F401 (a fixture)
from tests.support import model as mock
from tests.support.waiting import until


def test_questions_failures_and_usage(scene):  # noqa: F811
    """Given a real agent, when it asks, runs out of credit and goes on, then the answers reach it,
    each question and the failure has one notice, and the usage is what the model reported."""
    seat, model, kind = scene.seat, scene.model, scene.kind
    choices = ["-c", "features.default_mode_request_user_input=true"] if kind == "codex" else []
    seat.configure(routing={"trust_router_tools": True})
    scene.start(argv=[*ARGV[kind], *choices], transport="native")
    if kind != "pi":  # which has no approvals of its own
        asks(scene)
        assert len(seat.json("inbox")) == len(seat.json("questions", "list", "--all")) == 4
    before = len(seat.json("inbox"))

    model.will_refuse(400, NO_CREDIT)
    scene.comment("Spend")
    scene.becomes("failed")
    scene.is_told("has failed with no credit")
    assert seat.json("sessions", "wait", ISSUE)["failed"] == [ISSUE]
    model.will_say("The gate is mended.")
    scene.comment("Go on")
    until(lambda: seat.json("sessions", "show", ISSUE)["lastMessage"] == "The gate is mended.", "the last message", 90)
    scene.becomes("idle")
    assert len(seat.json("inbox")) == before + 1

    def is_counted():
        used = seat.json("sessions", "show", ISSUE)["usage"]
        tokens = [model.replies * each for each in (mock.INPUT, mock.OUTPUT, mock.CACHED)]
        return [used["inputTokens"], used["outputTokens"], used["cachedTokens"]] == tokens and used

    assert (until(is_counted, "the usage")["usd"] is None) == (kind != "claude-code")  # the mock has no other prices


def asks(scene):  # noqa: F811
    seat, model = scene.seat, scene.model
    cwd = Path(seat.record(ISSUE)["cwd"])

    def asks_to_make(name):
        scene.becomes("idle")
        model.will_run(f"touch {name}")
        scene.comment(f"Make {name}")
        scene.is_told(f"touch {name}")
        question = asked(seat)
        assert f"touch {name}" in question["text"] and not (cwd / name).exists()
        return question

    seat.run("questions", "answer", asks_to_make("allowed")["id"], "allow")
    until((cwd / "allowed").exists, "the command to run")
    seat.run("questions", "answer", asks_to_make("denied")["id"], "deny")

    in_pane = asks_to_make("in-pane")
    until(lambda: (cwd / "in-pane").exists() or scene.keys("Enter") or time.sleep(1), "the dialog to take a key")
    seat.run("questions", "answer", in_pane["id"], "deny", status=1)
    until(lambda: settled(seat, in_pane) == ("allow", "pane"), "the pane's answer to be known")
    assert not (cwd / "denied").exists()

    scene.becomes("idle")
    model.will_call(*questions(scene.kind))
    scene.comment("Choose")
    seat.run("questions", "answer", asked(seat)["id"], "2", "Green, please")
    scene.becomes("idle")
    assert "Blue" in last_result(model) and "Green, please" in last_result(model)

    scene.is_offered("list_seats")
    if scene.kind == "codex":
        model.will_call("list_seats", {}, namespace="mcp__router")
    else:
        model.will_call("mcp__router__list_seats", {})
    scene.comment("Use a tool of the router's")
    until(lambda: "truncated" in last_result(model), "the tool to run unasked", 90)
