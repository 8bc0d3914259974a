"""The channels of the real pi, Claude Code and Codex, each with a throwaway home and a mock model."""

import json
import os
import signal
import sys

import pytest

from router.errors import UsageError
from router.harnesses import hook
from router.harnesses.channel import Channel
from tests.support import model as mock
from tests.support.channels import NativeAgent, prompt
from tests.support.real_agents import KINDS, agent_environment

ARGV = {
    "pi": ["pi"],
    "claude-code": ["claude", "--permission-mode", "manual"],
    "codex": ["codex"],
}
NO_CREDIT = {"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}
DRAFT = "half a line"


@pytest.fixture
def model():
    model = mock.Model()
    yield model
    model.close()


@pytest.fixture
def agent(kind, model, tmux, tmp_path):
    (cwd := tmp_path / "work").mkdir()
    agent = NativeAgent(kind, tmux, cwd, agent_environment(tmp_path / "home", model, cwd))
    yield agent
    agent.close()


def says(agent, model, text):
    """One whole turn, which ends with this message."""
    model.will_say(text)
    prompt_id = agent.deliver(f"Say: {text}")
    agent.until(lambda: agent.activity.last_message == text and agent.activity.state == "idle", "the last message")
    return prompt_id


def hangs(agent, model, text):
    model.will_hang()
    prompt_id = agent.deliver(text)
    agent.until(lambda: model.heard(text), "the model to be asked")
    return prompt_id


def has_counted(agent, model):
    def counted():
        used = agent.activity.usage
        return used and (used.input_tokens, used.output_tokens, used.cached_tokens)

    expected = lambda: tuple(model.replies * each for each in (mock.INPUT, mock.OUTPUT, mock.CACHED))  # noqa: E731
    agent.until(lambda: counted() == expected(), f"the usage of {model.replies} replies")


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversation(kind, agent, model):
    """Given an agent with a person's draft, when prompts, interruptions, a failure and a crash come its way, then each
    prompt enters once, the draft stays, and the state, the last message and the usage are true."""
    channel = agent.channel
    start = agent.launch(ARGV[kind])
    assert start.channel and not start.prompted
    first = says(agent, model, "First")
    assert not any("Never in argv" in command for _, command in agent.helpers().values())
    agent.shows(f"End of delivery {first}")
    print("RSS", agent.helpers()[agent.bridge()][0])
    has_counted(agent, model)

    agent.type(DRAFT)
    second = hangs(agent, model, "Take your time")
    assert Channel(channel.folder, 30).submit(second, "Take your time").state == "entered"
    assert channel.submit(*prompt("Too early")).state == "refused"
    assert channel.interrupt()
    agent.until(lambda: agent.activity.state == "idle", "the report of the interruption")
    model.release()
    says(agent, model, "Third")
    assert not channel.interrupt()
    assert len(model.heard("Take your time")) == 1 and not model.ever_saw("Too early")

    model.will_refuse(400, NO_CREDIT)
    agent.deliver("Spend")
    failure = agent.until(lambda: agent.activity.failure, "the failure")
    assert failure.kind == "no-credit" and "credit balance is too low" in failure.error.lower()
    assert agent.activity.last_message == "Third"

    hangs(agent, model, "Be escaped")
    assert agent.activity.failure is None
    agent.press("Escape")
    agent.becomes("idle")
    model.release()
    status = channel.status()
    assert (status.version, status.stopped, status.draft) == (1, kind == "claude-code", None if kind == "codex" else DRAFT)
    agent.shows(DRAFT)
    assert not model.ever_saw(DRAFT)
    if status.stopped:
        assert channel.submit(*prompt("Not now")).reason == "the agent is stopped by a person"
    agent.press("Enter")
    agent.until(lambda: model.heard(DRAFT), "the draft to be sent")
    says(agent, model, "Fourth")
    assert model.heard("Be escaped")
    has_counted(agent, model)

    agent.becomes("idle")
    agent.enter("/compact")
    agent.until(lambda: agent.activity.compacted_at, "the compaction")
    says(agent, model, "Compacted")
    has_counted(agent, model)
    agent.becomes("idle")
    agent.enter("/clear" if kind == "claude-code" else "/new")
    agent.until(lambda: "Compacted" not in agent.screen() or "codex resume" in agent.screen(), "a new session")
    last = says(agent, model, "Cleared")
    assert not model.heard("Compacted")
    has_counted(agent, model)

    dollars = agent.activity.usage.usd
    assert bool(dollars) == (kind == "claude-code")
    os.kill(agent.pid, signal.SIGKILL)
    agent.ends()
    assert (channel.status().link, channel.receipt(last).state) == ("unavailable", "unknown")
    assert [agent.entered(one) for one in (first, last, prompt("")[0])] == [True, True, False]

    assert agent.launch(ARGV[kind], resume=True).remembers
    says(agent, model, "Resumed")
    assert model.heard("Cleared") and channel.receipt(last).state == "unknown"
    has_counted(agent, model)
    if dollars:
        each = dollars / (model.replies - 1)
        agent.until(lambda: agent.activity.usage.usd == pytest.approx(each * model.replies), "the dollars")
