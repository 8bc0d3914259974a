"""Events that are easy to misread: changes within one second, and one person's edit of another's words."""

import pytest

from tests.support.payloads import comment, inline, pull, ref, review

ISSUE = ref(15)


@pytest.fixture
def linked(desk):
    desk.add(ISSUE, harness="")
    desk.send(pull("opened", body="Closes #15"))
    return desk


def in_one_second(*actions):
    hooks = [pull(action) for action in actions]
    at = hooks[-1][1]["pull_request"]["updated_at"]
    for _, payload in hooks:
        payload["pull_request"] |= {"updated_at": at, "closed_at": at}
    return hooks


@pytest.mark.parametrize("arrival", [("closed", "reopened"), ("reopened", "closed")])
def test_a_close_and_its_reopening_in_one_second_leave_it_open(linked, arrival):
    linked.send(*in_one_second(*arrival))
    assert linked.endpoints(ISSUE) == {16: "active"}


def test_a_reopening_and_a_second_close_in_one_second_leave_it_closed(linked):
    linked.send(pull("closed"), *in_one_second("reopened", "closed"))
    assert linked.endpoints(ISSUE) == {16: "closed"}


@pytest.mark.parametrize("words", [comment, inline, lambda text, by: review("commented", text, by=by)])
@pytest.mark.parametrize(
    ("author", "editor", "objection"),
    [("eve", "octo", "eve"), ("octo-bot", "octo", "octo-bot"), ("rev", "eve", "eve"), ("rev", "octo", None)],
)
def test_an_edit_is_told_only_if_its_author_and_its_editor_are_allowed(linked, words, author, editor, objection):
    name, payload = words("do this", by=author)
    key = linked.send((name, payload | {"action": "edited", "sender": {"login": editor}}))
    assert linked.told(ISSUE) == ([] if objection else ["do this"])
    assert (linked.reason(key) or "").partition(" ")[0] == (objection or "")
