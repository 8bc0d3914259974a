"""Which approvals open a pull request's gate: by the head that they are of, and by when they were given."""

import time

import pytest

from registry import Ref
from registry.files import locked
from router.events import Event, Item
from router.operations import loops
from tests.support.desk import CONFIG
from tests.support.loops import given
from tests.support.payloads import pull, pull_comment, ref, review

ISSUE, PULL = Ref.parse(ref(15)), Ref.parse(ref(16))
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def gate(desk, monkeypatch):
    """A pull request at its approval gate."""
    monkeypatch.setattr(loops, "dispatch", lambda _seat: None)
    desk.app.home.config_file.write_text(CONFIG.replace("checkout", 'loop = "standard"\ncheckout'))
    desk.restart()
    desk.add(str(ISSUE))
    desk.app.store.link_pull_request(ISSUE, PULL)
    loops.force(desk.app, PULL, None, None, "to get here", "pr-approval")
    return desk


def loop_of(desk):
    """As it is stored: `loops.status` would bring it up to date."""
    record = desk.record(str(ISSUE))
    return desk.app.loops.read(record, record.endpoint(PULL))


def node(desk):
    return loop_of(desk).state.node


@pytest.mark.parametrize("approval", [lambda: review("approved"), lambda: pull_comment("/router approve")])
def test_a_push_takes_back_an_approval(gate, approval):
    loops.force(gate.app, ISSUE, None, None, "to get here", "await-inner-loops")
    gate.send(pull("opened", head=OLD), given(approval()))
    assert node(gate) == "complete"
    gate.send(pull("synchronize", head=NEW))
    assert "is at pr-approval (bbbbbbbbbbbb was pushed after rev approved)" in gate.told(str(PULL))[-1]
    assert loops.advance(gate.app, ISSUE, None, None).missing == [f"{PULL} is at pr-approval"]
    gate.send(given(review("approved", head=NEW)))
    assert node(gate) == "complete"


def test_a_review_of_an_older_commit_opens_nothing(gate):
    stale = given(review("approved", head=NEW))
    stale[1]["review"]["commit_id"] = OLD
    gate.send(stale)
    assert node(gate) == "pr-approval"
    assert "it is of aaaaaaaaaaaa, and the head is now bbbbbbbbbbbb" in gate.app.notices.newest_first()[0].text


def test_a_review_that_was_overtaken_by_a_push_opens_nothing(gate):
    overtaken = given(review("approved", head=OLD))
    gate.send(pull("synchronize", head=NEW), overtaken)
    assert node(gate) == "pr-approval"


def test_changes_may_be_requested_of_an_older_commit(gate):
    overtaken = given(review("changes_requested", head=OLD))
    gate.send(pull("synchronize", head=NEW), overtaken)
    assert node(gate) == "implementation"


def test_a_push_leaves_a_loop_that_a_person_forced(gate):
    gate.send(given(review("approved", head=OLD)))
    loops.force(gate.app, PULL, None, None, "look again", "briefing")
    loops.force(gate.app, PULL, None, None, "never mind", "complete")
    gate.send(pull("synchronize", head=NEW))
    assert node(gate) == "complete"


def test_a_merge_of_what_nobody_approved_is_on_record(gate):
    gate.send(given(review("approved", head=OLD)), pull("closed", head=NEW, merged=True))
    assert (node(gate), loop_of(gate).state.trail[-1].skipped) == ("complete", ("pr-approval",))


def dated(key, seconds_ago, forge="github", **fields):
    at = int(time.time()) - seconds_ago
    return Event(key=key, kind="review", forge=forge, ref=PULL, actor="rev", item=Item(pull=True), at=at, **fields)


@pytest.mark.parametrize("skew", [0, 600])
@pytest.mark.parametrize(("age", "then"), [(0, "complete"), (120, "pr-approval")])
def test_a_webhook_is_dated_by_the_quickest_of_its_forges_events(gate, skew, age, then):
    gate.accept(dated("quick", skew), dated("slow", skew + 900), dated("another forge's", 0, forge="lab"))
    gate.accept(dated("approval", skew + age, verdict="approved"))
    assert node(gate) == then


@pytest.mark.parametrize("skew", [0, 600, -600])
@pytest.mark.parametrize(("age", "then"), [(0, "complete"), (120, "pr-approval")])
def test_a_poll_knows_the_forges_clock(gate, skew, age, then):
    gate.accept(dated("slow", skew + 900, polled=True, skew=skew))
    gate.accept(dated("approval", skew + age, verdict="approved", polled=True, skew=skew))
    assert node(gate) == then


def test_webhooks_that_came_very_late_do_not_pass_for_a_fast_clock(gate):
    gate.accept(dated("after an outage", 3600))
    gate.accept(dated("approval", 3000, verdict="approved"))
    assert node(gate) == "pr-approval"


@pytest.mark.parametrize(("action", "then"), [("synchronize", "pr-approval"), ("edited", "complete")])
def test_the_first_head_that_we_hear_of_takes_back_an_approval_only_if_it_was_pushed(gate, action, then):
    gate.send(given(pull_comment("/router approve")))
    assert node(gate) == "complete"
    gate.send(pull(action, head=NEW))
    assert node(gate) == then


def test_a_command_that_waited_for_its_loop_does_not_approve_a_later_push(gate, monkeypatch):
    monkeypatch.setattr("router.loops.store.LOCK_TIMEOUT", 0)
    monkeypatch.setattr("router.loops.follower.RETRY_EVERY", 0)
    gate.send(pull("opened", head=OLD))
    (lock,) = gate.app.home.state.glob("loops/*/pr-loops/*/.lock")
    with locked(lock):
        gate.send(given(pull_comment("/router approve")), pull("synchronize", head=NEW))
    gate.route()
    assert "it is of aaaaaaaaaaaa" in loop_of(gate).state.trail[-1].reason
    assert node(gate) == "pr-approval"
