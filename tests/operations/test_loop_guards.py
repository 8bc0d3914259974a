"""An agent cannot get round a loop by taking away what the loop walks."""

from contextlib import closing

import pytest

from registry import Ref
from router.coordinator import remote
from router.errors import RouterError
from router.storage import codec
from tests.support.coordinator import LEAD, Calls
from tests.support.loops import Walk, turn_on
from tests.support.payloads import ref

PULL, CHILD = ref(16), ref(20)
AS_AGENT = {"ROUTER_REF": LEAD}


@pytest.fixture
def calls(seat):
    with closing(Calls(turn_on(seat))) as calls:
        calls.record(LEAD, status="paused")  # so that no agent is started for its assignments
        calls.store.link_pull_request(Ref.parse(LEAD), Ref.parse(PULL))
        yield calls


@pytest.mark.parametrize("pull_is", ["active", "closed"])
def test_only_a_person_unlinks_a_pull_request_that_is_under_way(seat, calls, pull_is):
    outer = Walk(seat).put_at("await-inner-loops")
    with calls.store.edit(Ref.parse(LEAD)) as record:
        record.endpoints[0].set_status(pull_is)
    assert "only a person" in seat.run("sessions", "unlink", LEAD, PULL, env=AS_AGENT, status=1).stderr
    outer.run("advance", env=AS_AGENT, status=1)
    seat.run("sessions", "unlink", LEAD, PULL)
    outer.run("advance", env=AS_AGENT)


def test_a_loop_that_is_yet_to_begin_is_guarded_too(seat, calls):
    assert "only a person" in seat.run("sessions", "unlink", LEAD, PULL, env=AS_AGENT, status=1).stderr


def test_an_agent_resets_its_record_only_once_every_loop_is_complete(seat, calls):
    for unfinished, loop in ((LEAD, Walk(seat)), (PULL, Walk(seat, 16))):
        refusal = seat.run("sessions", "reset", LEAD, env=AS_AGENT, status=1).stderr
        assert "only a person" in refusal and f"loop of {unfinished}" in refusal
        loop.put_at("complete")
    for words in (["unlink", LEAD, PULL], ["reset", LEAD]):
        seat.run("sessions", *words, env=AS_AGENT)
    assert calls.data(LEAD) is None


def test_closing_first_does_not_help(seat, calls):
    Walk(seat).status()
    seat.run("sessions", "close", LEAD, env=AS_AGENT)
    assert "only a person" in seat.run("sessions", "reset", LEAD, env=AS_AGENT, status=1).stderr


@pytest.mark.parametrize("approve", ["auto", "ask"])
def test_a_coordinator_cannot_delete_a_child_that_is_under_way(seat, calls, approve):
    seat.configure(coordinator={"approve": approve})
    calls.record(CHILD, parent=LEAD, status="paused")
    with pytest.raises(RouterError, match="only a person"):
        calls.begin("delete", ref=CHILD).result(20)
    assert calls("delete", who=None, ref=CHILD)["deleted"]


def test_nor_from_another_seat(calls):
    with calls.call() as call:
        reply = remote.answer(call.app, codec.encode([remote.DeleteRecord(Ref.parse(LEAD), by_agent=True)]))
    assert b"only a person" in reply
