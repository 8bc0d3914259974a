from contextlib import closing

import pytest

from tests.support.coordinator import LEAD, Tools, answer_of, audit, error_of, pane_environment, waiting


@pytest.fixture
def tools(seat):
    with closing(Tools(seat, pane_environment(seat, seat.adopt(LEAD)))) as tools:
        yield tools


def test_a_coordinator_fans_work_out_and_gathers_it(seat, tools):
    """
    Given an agent in an adopted pane, with `router mcp` and approvals as they are by default
    When it spawns three children and a bad one, sends, waits, inspects, keeps its tasks and closes them all
    Then each change runs once a person has approved it on the command line, and each child hears its own messages
    """
    seat.serve()
    entries = [{"name": name, "message": f"Build the {name}"} for name in ("api", "docs", "tests")]
    entries.insert(1, {"name": "bad", "message": "Never", "harness": "nope"})
    refs = ["local:api", "local:docs", "local:tests"]

    batch = tools.begin("spawn_batch", children=entries)
    (request,) = waiting(seat)
    assert (request["verb"], request["caller"]) == ("spawn_batch", LEAD)
    assert "> Build the docs" in seat.run("approvals", "list").stdout
    assert request["id"] in seat.run("inbox").stdout
    assert len(seat.json("sessions", "list")) == 1
    seat.run("approvals", "approve", request["id"])
    answer = answer_of(batch)
    assert [(result["index"], result["child_ref"]) for result in answer["results"]] == list(
        zip((0, 2, 3), refs, strict=True)
    )
    assert [(denied["index"], "'nope'" in denied["reason"]) for denied in answer["denied"]] == [(1, True)]
    assert [event["key"].rpartition("/")[2] for event in seat.json("events", "list") if event["kind"] == "batch"] == [
        "end",
        "start",
    ]

    tools.approved("send", ref="local:api", message="Use port 8080")
    waited = tools("wait", refs=refs, mode="all")
    assert ([each["ref"] for each in waited["done"]], waited["timed_out"]) == (refs, False)
    assert f"Message from the agent of {LEAD}" in seat.hears("local:api", "Use port 8080")
    assert seat.heard("local:api") == ["Build the api", "Use port 8080"]
    assert seat.hears("local:docs", "Build the docs") and seat.heard("local:docs") == ["Build the docs"]

    inspected = tools("inspect", ref="local:api")
    assert (inspected["parent"], inspected["pull_requests"]) == (LEAD, [])
    assert inspected["compactions"]["reason"] == "harness-unsupported"
    assert any("Use port 8080" in message["text"] for message in inspected["messages"])

    task = tools.approved("tasks", action="add", title="The API", child="local:api")["id"]
    tools.approved("tasks", action="update", id=task, status="done")
    assert tools("tasks")["tasks"] == [{"id": task, "title": "The API", "status": "done", "child": "local:api"}]

    assert tools.approved("close_all_children", reason="all merged") == {"closed": refs, "failed": [], "skipped": []}
    assert [(child["state"], child["reason"]) for child in tools("list")["sessions"]] == [("closed", "all merged")] * 3
    assert [line["result"] for line in audit(seat)] == ["done"] * 5


def test_a_denied_call_leaves_only_its_audit_line(seat, tools):
    """
    Given a coordinator whose batch waits for approval
    When a person denies it
    Then the agent reads the reason, and there is no record, pane, event, notice or request: just one audit line
    """

    def traces():
        listed = [seat.json(*words) for words in (("sessions", "list"), ("events", "list"), ("approvals", "list"))]
        return listed, seat.json("inbox"), seat.tmux.run("list-panes", "-a", "-F", "#{pane_id}")

    before = traces()
    call = tools.begin("spawn_batch", children=[{"name": "api", "message": "Build it"}])
    seat.run("approvals", "deny", key := waiting(seat)[0]["id"], "--reason", "do it yourself")

    assert error_of(call) == "`spawn_batch` was not run: denied (do it yourself)"
    assert traces() == before
    assert [(line["approval"], line["result"], line["caller"]) for line in audit(seat)] == [(key, "denied", LEAD)]
    assert "no call waits" in seat.run("approvals", "approve", key, status=1).stderr
