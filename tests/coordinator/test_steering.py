import pytest

from registry import Ref
from tests.support import payloads
from tests.support.coordinator import LEAD

AIMED = [("send", {"message": "Hi"}), ("cancel", {}), ("close", {}), ("delete", {}), ("inspect", {}), ("tasks", {})]


@pytest.fixture
def family(calls):
    for ref, parent in (("a", LEAD), ("b", LEAD), ("a1", "local:a"), ("stranger", "")):
        calls.record(f"local:{ref}", parent=parent)
    return calls


@pytest.mark.parametrize("ref", [LEAD, "local:b", "local:stranger", "local:nobody"])
def test_an_agent_reaches_only_its_descendants(family, ref):
    aimed = [(tool, rest | {"ref": ref}) for tool, rest in AIMED]
    aimed += [("wait", {"refs": [ref]}), ("list", {"parent": ref}), ("close_all_children", {"parent": ref})]
    for tool, arguments in aimed:
        assert "is not a descendant of local:a" in family.refused(tool, who="local:a", **arguments)


def test_a_grandchild_is_a_descendant_and_the_reason_is_stored(family):
    family("close", ref="LOCAL:A1", reason="not\nneeded")
    assert (family.data("local:a1")["status"], family.data("local:a1")["closedReason"]) == ("closed", "not needed")
    assert "is closed" in family.refused("send", ref="local:a1", message="Hi")


def test_a_pull_requests_agent_has_children_of_its_own(family):
    family.store.link_pull_request(Ref.parse(LEAD), Ref.parse(pull := payloads.ref(16)))
    child = family("spawn", who=pull)["child_ref"]
    assert family.data(child)["parent"] == pull
    assert "not a descendant" in family.refused("close", who=pull, ref="local:a")
    assert family("close", ref=child)["closed"]


def test_parents_in_a_ring_end_the_search(family):
    family.record("local:a", parent="local:a1")
    assert "not a descendant" in family.refused("close", ref="local:a1")


@pytest.mark.parametrize("message", ["", " \n", "\u200b\x1b"])
def test_an_empty_message_is_refused(family, message):
    assert family.refused("send", ref="local:a", message=message) == "`message` is empty"


def test_closing_all_reports_closed_failed_and_skipped(seat, asking):
    asking.record("local:b", parent=LEAD)
    asking.record("local:c", parent=LEAD, status="closed")
    call, request = asking.ask("close_all_children")
    seat.record_file("local:a").write_text("{")
    asking.approve(request)
    answer = call.result(60)
    assert answer["closed"] == ["local:b"]
    assert [(each["ref"], "cannot be read" in each["reason"]) for each in answer["failed"]] == [("local:a", True)]
    assert answer["skipped"] == [{"ref": "local:c", "reason": "it is closed already"}]


def test_deleting_leaves_no_open_orphan(family):
    assert "has the open descendant local:a1" in family.refused("delete", ref="local:a")
    family("delete", ref="local:a1")
    family("delete", ref="local:a")
    assert not family.data("local:a")


def test_a_testers_agent_may_only_notify(family):
    for tool in ("list", "list_seats", "spawn", "tasks", "close"):
        assert family.refused(tool, who="local:tester_a").startswith("tester-refused")
    assert family("notify", who="local:tester_a", message="Hi") == {"notified": True}
