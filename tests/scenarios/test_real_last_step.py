"""The real agents, when something else has their keyboard: an editor, or the shell that they leave."""

import os
import signal
from contextlib import suppress

import pytest

from tests.scenarios.test_last_step import ISSUE, LONG, delivered, register
from tests.scenarios.test_panes import type_line
from tests.scenarios.test_real_agents import Scene
from tests.support.model import Model
from tests.support.real_agents import KINDS
from tests.support.relays import PROMPT, shell_behind
from tests.support.waiting import until

COMMANDS = {"pi": "pi", "claude-code": "claude", "codex": "codex --no-daemon"}
QUIT = {"pi": "/quit", "claude-code": "/exit", "codex": "/quit"}
NO_ENTER = """
from router.tmux import pasting
def refuse(pane): raise pasting.Wait("no Enter")
pasting.enter = refuse"""


@pytest.fixture(params=KINDS)
def scene(request, seat):
    model = Model()
    yield (scene := Scene(seat, model, request.param))
    model.close()
    with suppress(AssertionError):  # for a failure's report, if there still is a pane
        print(scene.screen())


def shell_for(scene, relay=None):
    scene.serve()
    scene.seat.tmux.start()
    return shell_behind(relay, scene.seat, scene.checkout)


def start_by_hand(scene, pane, words):
    type_line(scene.seat, pane, f"clear; {COMMANDS[scene.kind]} -- '{words}'")
    scene.hears(words)
    scene.shows("Done.")


def shell_is_back(scene):
    until(lambda: scene.screen().partition("[inner]")[0].rstrip().endswith(PROMPT), "the shell's prompt")


def test_a_comment_waits_while_the_agent_is_in_its_editor_or_suspended(scene):
    """Given an adopted agent with nobody attached, when comments come while its editor is open and while it is
    suspended, then each waits, and arrives whole when the agent is back."""
    seat = scene.seat
    with shell_for(scene) as pane:
        start_by_hand(scene, pane, "to begin with")
        register(seat)
        scene.keys("C-g")
        scene.shows("~\n~\n~")
        seat.waits(key := scene.comment(LONG), "vim has the keyboard")
        assert "README" not in scene.screen()
        type_line(seat, pane, ":q")
        (message,) = scene.hears("ran-199")
        assert [line[4:] for line in message.split("\n") if line.startswith("> > ")] == LONG.split("\n")
        assert delivered(seat, key)["evidence"] == "screen"

        scene.keys("C-z")
        shell_is_back(scene)
        seat.waits(scene.comment("while suspended"), "not its agent")
        type_line(seat, pane, "fg")
        assert "Possible repeat" not in scene.hears("while suspended")[0]


@pytest.mark.parametrize(
    ("scene", "relay"),
    [("claude-code", "script"), ("claude-code", "ssh"), ("pi", "ssh"), ("codex", "tmux")],
    indirect=["scene"],
)
def test_an_agent_behind_a_relay_is_reached_until_it_quits(scene, relay):
    """Given an agent started from a shell behind a relay, when comments come before and after it quits,
    then it hears the first, and the second waits and is not typed, whatever the agent left on the screen."""
    seat = scene.seat
    with shell_for(scene, relay) as pane:
        start_by_hand(scene, pane, "to begin with")
        register(seat)
        delivered(seat, scene.comment("while it runs"))
        scene.hears("while it runs")
        scene.type_command(QUIT[scene.kind])
        shell_is_back(scene)
        seat.waits(scene.comment("README.md needs a line"), "agent")
        assert "README" not in scene.screen()
        start_by_hand(scene, pane, "once more")
        assert "Possible repeat" not in scene.hears("README.md needs a line")[0]


@pytest.mark.parametrize("scene", ["pi", "claude-code"], indirect=True)
def test_a_comment_that_comes_as_a_started_agent_quits_is_heard_after_the_resume(scene):
    """Given an agent that the router started, when comments come just as it quits, then each is heard."""
    seat = scene.seat
    scene.start()
    for number in range(int(os.environ.get("ROUNDS", 2))):
        if number % 2:
            os.kill(int(seat.tmux.run("display-message", "-p", "#{pane_pid}")), signal.SIGTERM)
        else:
            scene.type_command(QUIT[scene.kind])
        delivered(seat, scene.comment(f"as it quits, {number}"))
        scene.hears(f"as it quits, {number}")
        scene.becomes("idle")


@pytest.mark.parametrize("scene", ["pi", "claude-code"], indirect=True)
def test_a_comment_that_comes_as_an_adopted_agent_quits_is_heard_by_the_next(scene):
    """Given an adopted agent, when a comment comes just as it quits, then it waits, and the next agent hears it."""
    seat = scene.seat
    with shell_for(scene) as pane:
        start_by_hand(scene, pane, "to begin with")
        register(seat)
        for number in range(int(os.environ.get("ROUNDS", 1))):
            scene.type_command(QUIT[scene.kind])
            seat.waits(key := scene.comment(f"as it quits, {number}"), "not its agent")
            scene.keys("C-c")
            start_by_hand(scene, pane, f"once more, {number}")
            scene.hears(f"as it quits, {number}")
            delivered(seat, key)


@pytest.mark.parametrize(
    ("scene", "submitted"), [("claude-code", True), *((k, False) for k in KINDS)], indirect=["scene"]
)
def test_a_stop_leaves_no_prompt_in_the_input_box(scene, submitted):
    """Given an adopted agent that works on a prompt, or has one pasted and not yet submitted,
    when a person closes the record and resumes it, then the agent hears the next comment, and that alone."""
    seat = scene.seat
    with shell_for(scene) as pane:
        start_by_hand(scene, pane, "to begin with")
        register(seat)
        if submitted:
            scene.model.will_hang()
            delivered(seat, scene.comment("the wrong way"))
        else:
            seat.stop()
            seat.serve(after=NO_ENTER)
            seat.waits(scene.comment("the wrong way"), "no Enter")
        seat.run("sessions", "close", ISSUE)
        seat.stop()
        seat.serve().run("sessions", "resume", ISSUE)
        scene.comment("the right way")
        assert "the wrong way" not in scene.hears("the right way")[0]
