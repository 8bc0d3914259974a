import pytest

from router.errors import RouterError
from tests.support.coordinator import LEAD


def titles(answer):
    return [task["title"] for task in answer["tasks"]]


def test_a_list_is_kept(calls):
    a, b, c = (calls("tasks", action="add", title=title, note="n")["id"] for title in "abc")
    assert titles(calls("tasks", action="reorder", order=[c, a, b])) == ["c", "a", "b"]
    calls("tasks", action="remove", id=a)
    calls("tasks", action="update", id=b, title="é" * 200, status="blocked", note="")
    assert calls("tasks", who=None, ref=LEAD)["tasks"] == [
        {"id": c, "title": "c", "status": "todo", "note": "n"},
        {"id": b, "title": "é" * 200, "status": "blocked"},
    ]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"action": "add", "title": "x" * 201}, "<= 200 - at `title`"),
        ({"action": "add", "title": "x", "note": "x" * 201}, "<= 200 - at `note`"),
        ({"action": "add", "title": " "}, "`title` is empty"),
        ({"action": "add"}, "needs `title`"),
        ({"action": "add", "title": "x", "status": "later"}, "one of: blocked, doing, done, todo"),
        ({"action": "add", "title": "x", "child": "local:other"}, "not a descendant"),
        ({"title": "x"}, "`list` takes no `title`"),
        ({"action": "update", "id": "t1"}, "needs one of"),
        ({"action": "remove", "id": "t9"}, "there are: t1, t2"),
        ({"action": "reorder", "order": ["t2"]}, "each task once"),
        ({"action": "reorder", "order": ["t2", "t1", "t1"]}, "each task once"),
        ({"action": "reorder", "order": ["t2", "t9"]}, "each task once"),
    ],
)
def test_a_bad_write_changes_nothing(calls, arguments, error):
    calls.record(LEAD, tasks=(tasks := [{"id": key, "title": key, "status": "todo"} for key in ("t1", "t2")]))
    assert error in calls.refused("tasks", **arguments)
    assert calls.data(LEAD)["tasks"] == tasks


@pytest.mark.parametrize("broken", ["milk", {}, [None], [{"id": "t1", "title": "x", "status": "maybe"}]])
def test_an_unreadable_list_is_reported_and_kept(calls, broken):
    calls.record(LEAD, tasks=broken)
    assert "cannot be read" in calls.refused("tasks")
    assert "cannot be read" in calls.refused("tasks", action="add", title="x")
    assert calls.data(LEAD)["tasks"] == broken


def test_a_list_that_breaks_after_the_preview_is_kept(asking):
    call, request = asking.ask("tasks", action="add", title="x")
    asking.record(LEAD, tasks="milk")
    assert asking.approve(request).result == "failed"
    assert "cannot be read" in str(call.exception(60))
    assert asking.data(LEAD)["tasks"] == "milk"


def test_writes_are_approved_in_the_order_asked(asking):
    first, second = (asking.ask("tasks", action="add", title=title)[1] for title in "ab")
    with pytest.raises(RouterError, match=f"{first.id} was asked for before"):
        asking.approve(second)
    asking.approve(first)
    assert titles(asking.approve(second).answer) == ["a", "b"]
