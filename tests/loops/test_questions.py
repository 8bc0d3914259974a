"""A loop's approval gate as a question."""

import pytest

from registry import Store
from router.coordinator import answers
from router.coordinator.verbs import Call
from router.operations import loops
from router.questions import AlreadySettled, Answer
from router.storage import KVTable
from tests.loops.test_approving import ISSUE, NEW, OLD, PULL, gate, node  # noqa: F401
from tests.support.loops import given
from tests.support.payloads import pull, review


@pytest.fixture
def at_gate(gate):  # noqa: F811
    gate.send(pull("opened", head=OLD))
    return gate


def asked(desk):
    (question,) = answers.listed(Call(desk.app))
    return question


def answer(desk, question, word, reason=""):
    return answers.answer(Call(desk.app), Answer(question.id, (word,), "octo", reason))[0]


def test_allow_opens_the_gate_once(at_gate):
    question = asked(at_gate)
    assert (question.kind, question.ref, question.options) == ("gate", PULL, ["allow", "deny"])
    assert question.command in at_gate.app.notices.newest_first()[0].text
    settled = answer(at_gate, question, " Allow")
    assert (settled.outcome, settled.by, node(at_gate)) == ("allow", "octo", "complete")
    with pytest.raises(AlreadySettled, match="allow, by octo"):
        answer(at_gate, question, "deny")


def test_deny_sends_the_loop_back_and_the_next_visit_is_another_question(at_gate):
    first = asked(at_gate)
    answer(at_gate, first, "deny", "Name it better")
    at_gate.route()
    assert "is at implementation (octo requested changes: Name it better)" in at_gate.told(str(PULL))[-1]
    loops.force(at_gate.app, PULL, None, None, "again", "pr-approval")
    with pytest.raises(AlreadySettled):
        answer(at_gate, first, "allow")
    assert asked(at_gate).id != first.id and node(at_gate) == "pr-approval"


def test_an_answer_is_for_the_head_that_was_shown(at_gate):
    old = asked(at_gate)
    at_gate.send(pull("synchronize", head=NEW))
    with pytest.raises(AlreadySettled, match=f"the head is now {NEW[:12]}"):
        answer(at_gate, old, "allow")
    assert NEW[:12] in asked(at_gate).text and node(at_gate) == "pr-approval"


def test_a_push_just_before_the_answer_is_applied_voids_it(at_gate):
    question, record = asked(at_gate), at_gate.record(str(ISSUE))
    at_gate.send(pull("synchronize", head=NEW))
    with pytest.raises(AlreadySettled):
        loops.decide(at_gate.app, question, "allow", "octo", "")
    assert at_gate.app.loops.pointer(record, record.endpoint(PULL)) == "pr-approval"


@pytest.mark.parametrize(("verdict", "outcome"), [("approved", "allow"), ("changes_requested", "deny")])
def test_a_review_settles_it(at_gate, verdict, outcome):
    question = asked(at_gate)
    at_gate.send(given(review(verdict, head=OLD)))
    settled = at_gate.app.questions.get(question.id)
    assert (settled.outcome, settled.by) == (outcome, "rev")


def test_a_loop_that_the_release_left_at_its_gate_is_asked_without_a_second_notice(at_gate):
    KVTable(at_gate.app.inbox.db, "questions", object).clear()
    notices = at_gate.app.notices.newest_first()
    assert asked(at_gate).kind == "gate" and at_gate.app.notices.newest_first() == notices


def test_a_reset_withdraws_it_and_retention_prunes_it(at_gate):
    question, questions = asked(at_gate), at_gate.app.questions
    at_gate.app.store.delete(ISSUE)
    assert answers.listed(Call(at_gate.app)) == []
    questions.prune(question.at)
    settled = questions.get(question.id)
    assert settled.outcome == "withdrawn"
    questions.prune(settled.settled_at + 1)
    assert questions.all() == []


def test_the_dispatcher_withdraws_it_after_a_reset_though_nobody_lists_questions(at_gate):
    question = asked(at_gate)
    Store(at_gate.app.store.folder).delete(ISSUE)  # as the command does, in a process of its own
    at_gate.route()
    assert at_gate.app.questions.open() == [] and not at_gate.app.notices.has(question.notice)
