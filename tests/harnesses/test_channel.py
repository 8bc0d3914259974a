"""The bridge and its client, with a stand-in for the agent."""

import os
import signal
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from registry import Ref
from router.errors import UsageError
from router.harnesses import Launch, Usage, bridge, kinds
from router.harnesses.channel import Channel, ChannelError
from tests.support import native_agent
from tests.support.agent import entries
from tests.support.channels import NativeAgent, prompt


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def agent(tmux, tmp_path):
    agent = NativeAgent("pi", tmux, tmp_path, {"HOME": tmp_path, "PATH": os.environ["PATH"]})
    yield agent
    agent.close()


def test_a_prompt_is_handed_over_once_and_one_at_a_time(agent, log):
    channel = agent.channel
    agent.launch(native_agent.argv(log))
    agent.becomes("idle")
    stalled = prompt("STALL")
    with ThreadPoolExecutor() as pool:
        assert {receipt.state for receipt in pool.map(lambda _: channel.submit(*stalled), range(5))} == {"in-flight"}
    early = prompt("Early")
    assert (channel.submit(*early).state, channel.status().state) == ("refused", "working")
    agent.until(lambda: agent.press("x") or channel.receipt(stalled[0]).state == "entered", "the receipt")

    agent.becomes("idle")
    late = prompt("From a router that died")
    assert channel.receipt(late[0]).state == channel.submit(*late).state == "unknown"
    dropped = prompt("DROP")
    assert channel.submit(*dropped).state == channel.receipt(dropped[0]).state == "dropped"
    with pytest.raises(UsageError, match="4 MiB"):
        channel.submit(*prompt("x" * bridge.MAX_BYTES))
    channel.submit(*early)
    assert agent.outcome(early[0]) == "entered"
    agent.becomes("idle")
    assert [(entry["text"], entry["transport"]) for entry in entries(log)] == [
        (stalled[1], "native"),
        (early[1], "native"),
    ]
    assert (agent.entered(early[0]), agent.entered(dropped[0])) == (True, False)
    assert agent.activity.usage == Usage(20, 4, 10, 0.5)


def test_one_of_several_answers_wins(agent, log):
    agent.launch(native_agent.argv(log))
    agent.deliver("ASK")
    request = agent.asks()
    with ThreadPoolExecutor() as pool:
        won = dict(
            zip(("allow", "deny"), pool.map(agent.channel.answer, [request.id] * 2, ("allow", "deny")), strict=True)
        )
    assert [answer for answer in won if won[answer]] == [agent.request(request.id).outcome]
    agent.deliver("ASK again")
    second = agent.asks()
    assert not agent.channel.answer(request.id, "allow") and agent.asks() == second
    agent.press("Escape")
    agent.becomes("idle")
    assert agent.channel.submit(*prompt("Not now")).reason == "the agent is stopped by a person"


@pytest.mark.parametrize("short", [True, False])
def test_the_socket_is_private_and_calls_have_a_time_limit(agent, log, short):
    if short:
        agent.channel = Channel(agent.state / "channel", 30)
    agent.launch(native_agent.argv(log))
    agent.becomes("idle")
    socket = (agent.channel.folder / "socket").resolve()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket, socket.parent)] == [0o600, 0o700]
    assert socket.is_relative_to(agent.state) == short
    os.kill(pid := agent.bridge(), signal.SIGSTOP)
    try:
        with pytest.raises(ChannelError, match="timed out"):
            Channel(agent.channel.folder, 0.2).status()
    finally:
        os.kill(pid, signal.SIGCONT)
    agent.deliver("Still there?")
    agent.tmux.kill()
    agent.ends()
    assert agent.channel.status().link == "unavailable" and (short or not socket.parent.exists())
    assert agent.channel.requests() == [] and not agent.channel.answer("gone", "allow")


def test_an_agent_that_never_calls_in_is_pasted_to_and_next_started_plainly(agent, log, monkeypatch):
    monkeypatch.setattr(bridge, "START_TIMEOUT", 1.0)
    agent.launch(native_agent.argv(log, "--channel", "off"))
    agent.shows("READY")
    agent.until(lambda: agent.channel.status().reason == "the agent has not called in", "the bridge to give up")
    assert agent.channel.submit(*prompt("Natively")).state == "refused"
    agent.enter("Pasted")
    assert agent.until(lambda: entries(log), "the prompt")[0]["transport"] == "paste"
    agent.tmux.restart()
    assert not agent.launch(native_agent.argv(log)).channel
    assert "did not call in" in agent.channel.status().reason
    agent.tmux.restart()
    assert agent.launch(native_agent.argv(log)).channel


def test_an_older_claude_code_starts_without_the_mod(agent):
    older = "import sys; print('2.1.286 (Claude Code)', '--plugin-dir' in sys.argv); sys.stdin.read()"
    agent.kind = kinds.load("claude-code")
    agent.launch([sys.executable, "-c", older])
    agent.shows("(Claude Code) False")
    status = agent.channel.status()
    assert status.link == "unavailable" and "2.1.287" in status.reason


def test_an_agent_that_is_still_loading_its_tools_is_starting_and_is_handed_nothing():
    class Loading:
        def call(self, verb, **fields):
            assert verb == "status"
            return {"link": "starting", "state": "working"}

    rules = bridge.Bridge("", 0)
    rules.agent = Loading()
    assert (rules.status()["link"], rules.submit("a", "")["state"]) == ("starting", "refused")


def test_a_prompt_with_no_receipt_stops_holding_up_the_next(monkeypatch):
    class Silent:
        def call(self, verb, **fields):
            return {"state": "idle"}

    rules = bridge.Bridge("", 0)
    rules.agent = Silent()
    assert rules.submit("a", "")["state"] == rules.receipt("a")["state"] == "in-flight"
    monkeypatch.setattr(bridge, "RECEIPT_TIMEOUT", -1)
    assert (rules.receipt("a")["state"], rules.status()["state"]) == ("unknown", "idle")
    rules.entered("a")
    assert rules.receipt("a")["state"] == "entered"
    rules.polled_at = time.monotonic() - bridge.SILENCE_TIMEOUT - 1
    assert rules.status()["reason"] == "the agent has stopped calling in"


@pytest.mark.parametrize(
    ("kind", "words", "folder", "resumes", "reason"),
    [
        ("pi", "", "{cwd}/channel", False, "which the agent may write"),
        ("codex", "", "/tmp/{unique}", False, "which the agent may write"),
        ("codex", "--add-dir /srv", "{state}", False, "--add-dir"),
        ("codex", "-c sandbox_workspace_write.writable_roots=[]", "{state}", False, "writable_roots"),
        ("codex", "-m big -sread-only", "{state}", True, "-sread-only"),
        ("codex", "--config=approval_policy=never", "{state}", True, "approval_policy"),
        ("codex", "-m big --sandbox=read-only -c approval_policy=never", "{state}", False, ""),
        ("codex", "--model big -c model_verbosity=low", "{state}", True, ""),
    ],
)
def test_a_launch_that_cannot_have_a_channel_says_why(agent, tmux, kind, words, folder, resumes, reason):
    folder = Path(folder.format(cwd=agent.cwd, state=agent.state, unique=f"{tmux.socket.parent.name}/channel"))
    launch = Launch(Ref.parse("local:task"), "id", agent.cwd, "Prompt", transcript=Path(__file__), channel=folder)
    begin, argv = kinds.load(kind).resume if resumes else kinds.load(kind).start, (kind, *words.split())
    start, status = begin(argv, launch), Channel(folder).status()
    assert (start.channel, status.link) == ((False, "unavailable") if reason else (True, "starting"))
    assert reason in status.reason and not start.prompted
    if reason:
        assert start == begin(argv, replace(launch, channel=None, prompt=""))
