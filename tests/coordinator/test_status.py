import json
import os
import signal

import pytest

from registry import Ref
from registry.files import locked
from router.harnesses import activity
from router.harnesses.contract import Report
from tests.support import payloads
from tests.support.coordinator import LEAD
from tests.support.waiting import until


def report(calls, ref, **fields):
    """As the agent's hook does."""
    with calls.call() as call:
        stamp = call.app.store.require(Ref.parse(ref)).binding.stamp
        with activity.changing(call.app.runs.activity_file(stamp)) as known:
            known.hear(Report(**fields))


@pytest.fixture
def pair(calls):
    """`local:a` works, and `local:b` is idle."""
    calls("spawn_batch", children=[{"name": "a"}, {"name": "b"}])
    calls("wait", refs=["local:a", "local:b"], mode="all")
    report(calls, "local:a", state="working")
    report(calls, "local:b", state="idle")
    return calls


def refs(sessions):
    return [session["ref"] for session in sessions]


def test_wait_for_any_or_all(pair):
    both = ["local:a", "local:b"]
    answer = pair("wait", refs=both)
    assert (refs(answer["done"]), refs(answer["waiting"]), answer["timed_out"]) == (["local:b"], ["local:a"], False)
    assert pair("wait", refs=both, mode="all", timeout=0)["timed_out"]

    waiting = pair.begin("wait", refs=both, mode="all")
    until(lambda: "1 of 2 done; local:a is working" in pair.progress)
    report(pair, "local:a", state="idle")
    assert refs(waiting.result(60)["done"]) == both


def test_a_child_is_not_idle_while_a_message_is_queued(seat, pair):
    seat.tmux.run("copy-mode", "-t", pair.data("local:b")["tmuxPane"]["id"])
    with locked(seat.home / "dispatch.lock"):
        pair("send", ref="local:b", message="More")
        (unrouted,) = pair("wait", refs=["local:b"], timeout=0)["waiting"]
    (undelivered,) = pair("wait", refs=["local:b"], timeout=0)["waiting"]
    assert (unrouted["state"], unrouted["queued"], undelivered["queued"]) == ("idle", 1, 1)
    assert (unrouted["reason"], bool(undelivered["reason"])) == (None, True)


@pytest.mark.parametrize("end", ["closed", "deleted", "exited"])
def test_wait_ends_with_the_child(seat, pair, end):
    waiting = pair.begin("wait", refs=["local:a"])
    until(lambda: any("is working" in news for news in pair.progress))
    if end == "exited":
        pane = pair.data("local:a")["tmuxPane"]["id"]
        os.kill(int(seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_pid}")), signal.SIGKILL)
    else:
        pair(end.removesuffix("d"), ref="local:a")
    assert waiting.result(60)["done"][0]["state"] == end


def test_wait_can_be_cancelled_and_has_a_ceiling(pair):
    assert "<= 3600" in pair.refused("wait", refs=["local:a"], timeout=3601)
    waiting = pair.begin("wait", refs=["local:a"], timeout=3600)
    pair.cancel.set()
    assert refs(waiting.result(60)["waiting"]) == ["local:a"]


def test_cancel_interrupts_only_a_turn(seat, pair):
    seat.configure(harnesses={"keys": {"argv": ["sh", "-c", "stty raw; echo READY; exec cat -v"], "ready": "READY"}})
    pair("wait", refs=[pair("spawn", name="c", harness="keys")["child_ref"]])
    report(pair, "local:c", state="working")
    assert [pair("cancel", ref=ref)["interrupted"] for ref in ("local:b", "local:c")] == [False, True]
    until(lambda: "^C" in json.dumps(pair("inspect", ref="local:c")["messages"]))
    assert pair.data("local:c")["status"] == "active"


def test_list_filters_and_says_truncated(calls):
    for name, parent, status in (("a", LEAD, "active"), ("b", LEAD, "closed"), ("c", "local:a", "paused")):
        calls.record(f"local:{name}", parent=parent, status=status)
    assert refs(calls("list")["sessions"]) == ["local:a", "local:b"]
    assert refs(calls("list", parent="local:a")["sessions"]) == ["local:c"]
    assert refs(calls("list", who=None)["sessions"]) == ["local:a", "local:b", "local:c"]
    answers = [calls("list", limit=1), calls("list", limit=1, state="closed")]
    assert [(refs(a["sessions"]), a["truncated"]) for a in answers] == [(["local:a"], True), (["local:b"], False)]


def test_inspect_reads_the_transcript(seat, pair):
    said = [{"message": {"role": "assistant", "content": [{"type": "text", "text": f"n{n}\x1b"}]}} for n in range(300)]
    said += [{"payload": {"role": "user", "content": "x" * 2005}}, {"message": {"role": "toolResult", "content": "no"}}]
    said += [{"type": "api-request-blob", "message": {"role": "user", "content": "Claude Code's copy"}}]
    (transcript := seat.folder / "transcript.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in said) + '{"torn')
    report(pair, "local:a", transcript=str(transcript))
    pair.store.link_pull_request(Ref.parse("local:a"), Ref.parse(payloads.ref(16)))

    answer = pair("inspect", ref="local:a")
    assert (answer["state"], refs(answer["pull_requests"])) == ("working", [payloads.ref(16)])
    assert answer["messages"][:-1] == [{"role": "assistant", "text": f"n{n}"} for n in range(281, 300)]
    assert answer["messages"][-1]["text"].endswith("x\n[cut here: 5 more characters]")
    assert [len(pair("inspect", ref="local:a", limit=limit)["messages"]) for limit in (0, 200)] == [0, 200]
    assert "<= 200" in pair.refused("inspect", ref="local:a", limit=201)
