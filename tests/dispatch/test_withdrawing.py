"""Which deliveries a stop, a close on the forge and a deleted comment take back."""

import pytest

from registry import Ref
from router.errors import Wait
from router.operations import events, sessions
from router.storage import deliveries
from tests.support.payloads import comment, inline, issue, pull, pull_comment, ref

ISSUE, PULL, OTHER = ref(15), ref(16), ref(14)


@pytest.fixture
def linked(desk):
    desk.add(ISSUE)
    desk.send(pull("opened", body="Closes #15"))
    return desk


def story(desk, key):
    return events.story_of(desk.app, key)


def deletion_of(hook):
    return hook[0], hook[1] | {"action": "deleted"}


def test_a_stop_withdraws_what_waits_and_its_own_other_words(linked):
    keys = [linked.send(comment("one")), linked.send(pull_comment("two"))]
    keys.append(linked.send(comment("Wrong way.\n\n/router stop")))
    assert [(story(linked, key).outcome, story(linked, key).deliveries) for key in keys] == [("ignored", [])] * 3
    assert "withdrawn" in linked.reason(keys[0])
    assert "stopped by rev" in linked.reason(keys[1])


def test_a_stop_leaves_another_owners_delivery(desk):
    desk.add(ISSUE, OTHER)
    key = desk.send(pull("opened", body="Closes #15, closes #14"), pull_comment("hi"))
    desk.send(comment("/router stop"))
    assert (desk.told(PULL), desk.told(OTHER), desk.reason(key)) == ([], ["hi"], None)
    assert any(f"withdrawn from {PULL}" in line for line in story(desk, key).in_words())


def test_a_stop_withdraws_what_overflowed_the_backlog(linked, monkeypatch):
    monkeypatch.setattr(deliveries, "BACKLOG_CAP", 1)
    key = linked.send(comment("one"), comment("two"))
    linked.send(comment("/router stop"))
    assert story(linked, key).outcome == "ignored"


def test_a_stop_reaches_a_record_that_the_forge_has_closed(linked):
    linked.send(comment("one"), issue("closed"), comment("/router stop", state="closed"))
    assert linked.told(ISSUE) == []


@pytest.mark.parametrize(("first", "left"), [("hello", ["hello", "one", "two"]), ("/router pause", [])])
def test_when_the_forge_closes_an_issue_what_waits_goes_out_unless_it_is_paused(linked, first, left):
    linked.send(comment(first), comment("one"), pull_comment("two"), issue("closed"))
    assert linked.told(ISSUE) + linked.told(PULL) == left


def test_a_batch_that_was_read_before_the_stop_cannot_be_sent_after_it(linked):
    linked.send(comment("one"))
    batch = linked.queue(ISSUE)
    linked.send(comment("/router stop"))
    with pytest.raises(Wait):
        linked.app.inbox.deliveries.begin(batch, "prompt", "run")


def test_a_prompt_in_flight_is_withdrawn_with_a_warning(linked):
    key = linked.send(comment("one"))
    linked.app.inbox.deliveries.begin(linked.queue(ISSUE), "prompt", "run")
    sessions.close(linked.app, Ref.parse(ISSUE))
    assert (story(linked, key).outcome, "may have been read" in linked.reason(key)) == ("ignored", True)


def test_an_agents_close_starts_no_agent_for_what_waits(linked):
    key = linked.send(pull_comment("one"))
    sessions.close(linked.app, Ref.parse(ISSUE), "done", by_person=False)
    assert (story(linked, key).outcome, "no agent is started" in linked.reason(key)) == ("ignored", True)


@pytest.mark.parametrize(("words", "conversation"), [(comment, ISSUE), (inline, PULL)])
def test_a_deleted_comment_is_withdrawn_with_its_edits(linked, words, conversation):
    name, payload = hook = words("oops")
    key = linked.send(words("kept"), hook)
    edit = payload | {"action": "edited", "comment": payload["comment"] | {"body": "oops again"}}
    linked.send((name, edit), deletion_of(hook))
    assert (linked.told(conversation), story(linked, key).outcome) == (["kept"], "ignored")
    assert "deleted" in linked.reason(key)


def test_a_deletion_that_overtakes_its_comment_still_counts(linked):
    hook = comment("oops")
    linked.send(deletion_of(hook), hook)
    assert linked.told(ISSUE) == []


def test_a_deleted_comment_is_left_out_of_a_later_brief(desk):
    hook = comment("oops")
    desk.send(comment("kept"), hook, deletion_of(hook), comment("/router start"))
    assert [said.text for said in desk.queue(ISSUE)[0].event.history if said.text != "/router start"] == ["kept"]
