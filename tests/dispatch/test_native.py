"""The native transport's guards against a loss or a repeat, with an agent and its channel in memory."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from registry import Ref
from router.agents.prompts import Context
from router.errors import Wait
from router.events import Event
from router.harnesses.channel import ChannelError, Receipt
from router.transports import native
from router.transports.base import Heard, Pending, Recipient

REF, STAMP = Ref.parse("github:octo/repo#15"), "stamp"


class HandOver:
    """One comment that waits for an idle agent."""

    def __init__(self, desk):
        desk.add(str(REF))
        desk.accept(Event(key="one", kind="comment", ref=REF, actor="octo", text="one"))
        self.app, self.record, self.channel = desk.app, desk.record(str(REF)), Mock()
        with self.app.runs.changing(STAMP, REF, REF) as run:
            run.harness = "pi"
        self.app.runs.channel = lambda _stamp: self.channel
        instructions = Mock(**{"are_due.return_value": False, "briefing.context.return_value": Context()})
        self.transport = native.NativeTransport(
            self.app.inbox, self.app.runs, self.app.agents, Mock(), instructions, self.app.notices
        )
        agent = SimpleNamespace(pane=Mock(stamp=STAMP), run=run, channel=self.channel)
        vars(agent).update(linked=True, stopped=False, state="idle")
        self.to = Recipient(self.record, self.record, agent, f"{STAMP}:1")

    @property
    def batch(self):
        return self.app.inbox.deliveries.pending(REF, 1)

    def send(self, receipt):
        self.channel.submit.side_effect = [receipt]
        return self.transport.send(self.to, self.batch)

    def recover(self, receipt):
        self.channel.receipt.return_value = receipt
        return self.transport.recover(self.record, self.record, self.batch)


@pytest.fixture
def hand_over(desk):
    return HandOver(desk)


def test_a_refused_prompt_is_queued_again_unmarked(hand_over):
    with pytest.raises(Wait, match="the agent is working"):
        hand_over.send(Receipt("refused", "the agent is working"))
    assert [(each.stage, each.repeat) for each in hand_over.batch] == [("queued", False)]


def test_a_prompt_whose_submit_got_no_answer_stays_in_flight_under_its_id(hand_over):
    with pytest.raises(ChannelError):
        hand_over.send(ChannelError("timed out"))
    (delivery,) = hand_over.batch
    assert (delivery.stage, delivery.prompt) == ("in-flight", hand_over.channel.submit.call_args.args[0])


def test_a_working_agent_is_handed_nothing(hand_over):
    hand_over.to.agent.state = "working"
    with pytest.raises(Wait, match="working"):
        hand_over.send(Receipt("entered"))
    assert hand_over.batch[0].stage == "queued"


def test_an_agent_that_outlives_its_pane_may_still_take_the_prompt(hand_over):
    hand_over.send(Receipt("in-flight"))
    assert isinstance(hand_over.recover(Receipt("in-flight")), Pending)
    assert hand_over.recover(Receipt("entered")) == Heard("report")


@pytest.mark.parametrize(("in_transcript", "marked"), [(False, False), (None, True)], ids=["absent", "unreadable"])
def test_with_no_receipt_a_prompt_is_marked_only_if_it_may_have_entered(hand_over, monkeypatch, in_transcript, marked):
    monkeypatch.setattr(native, "prompt_entered", lambda *_: in_transcript)
    hand_over.send(Receipt("in-flight"))
    assert hand_over.recover(Receipt("unknown")).may_have_heard == marked


def test_a_prompt_for_a_forgotten_agent_is_marked(hand_over):
    hand_over.send(Receipt("in-flight"))
    hand_over.app.runs.forget(STAMP)
    assert hand_over.recover(Receipt("unknown")).may_have_heard
