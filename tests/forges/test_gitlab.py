import msgspec
import pytest

from router.forges.building import Origin
from router.forges.gitlab.webhook import Issue, Note, Pipeline
from tests.forges.deliveries import (
    AT0,
    AT1,
    FORGES,
    T0,
    T2,
    lab_hook,
    lab_issue,
    lab_note,
    lab_pipeline,
    lab_request,
    send,
)

REPO = "gitlab:lab.test/group/sub/repo"
ORIGIN = Origin("hub", FORGES["gitlab"].repo("group/sub/repo"), "9")


def events(kind, attributes, **parts):
    return send("gitlab", "", lab_hook(kind, attributes, **parts))


def one(kind, attributes, **parts):
    [event] = events(kind, attributes, **parts)
    return event


def test_issues_and_merge_requests_count_apart():
    opened = [one(kind, lab_issue(action="open")) for kind in ("issue", "work_item", "merge_request")]
    assert [(str(e.ref), e.item.pull) for e in opened] == [(f"{REPO}#7", False)] * 2 + [(f"{REPO}!7", True)]
    assert {event.repo_id for event in opened} == {"9"}


@pytest.mark.parametrize(
    ("fields", "kind", "at"),
    [
        ({"action": "open"}, "opened", AT0),
        ({"action": "close"}, "closed", AT1),
        ({"action": "close", "closed_at": T0}, "closed", AT0),
        ({"action": "merge"}, "merged", AT1),
        ({"action": "reopen"}, "reopened", AT1),
        ({"action": "update", "oldrev": "old"}, "pushed", AT1),
        ({"action": "update"}, "ignored", 0),
        ({"action": "unapproved"}, "ignored", 0),
        ({}, "ignored", 0),
    ],
)
def test_changes_of_a_merge_request(fields, kind, at):
    event = one("merge_request", lab_request(**fields))
    assert (event.kind, event.at, event.actor) == (kind, at, "rev")
    assert (event.item.branch, event.item.base, event.item.head, event.item.fork) == ("fix", "main", "abc", False)


def test_one_update_may_be_several_events():
    labels = {"previous": [{"title": "bug"}], "current": [{"title": "bug"}, {"title": "agent"}]}
    changes = {"description": {"previous": None}, "labels": labels}
    found = events("merge_request", lab_request(action="update", oldrev="old"), changes=changes)
    assert [(e.kind, e.labels) for e in found] == [("edited", ()), ("labeled", ("agent",)), ("pushed", ())]
    assert found[1].item.labels == ("bug", "agent")


@pytest.mark.parametrize(
    ("fields", "author"),
    [({"action": "open"}, "rev"), ({"action": "reopen", "author_id": 2}, "rev"), ({"action": "reopen"}, None)],
)
def test_whoever_acts_is_not_taken_for_the_author(fields, author):
    assert one("merge_request", lab_request(**fields)).item.author == author


def test_both_hooks_of_one_approval_have_one_key():
    first, second = (one("merge_request", lab_request(action=action)) for action in ("approval", "approved"))
    assert (first.kind, first.verdict, first.hint, first.key) == ("review", "approved", True, second.key)
    assert one("merge_request", lab_request(action="approved"), user={"username": "al"}).key != first.key


def test_a_note_with_no_action_is_an_edit_by_its_times():
    first, replay, edit = (
        one("note", lab_note(**fields), issue=lab_issue()) for fields in ({}, {}, {"note": "Bye", "updated_at": T2})
    )
    assert (first.kind, first.actor, first.text, first.edit) == ("comment", "rev", "Hello", False)
    assert first.key == replay.key != edit.key
    assert (edit.subject, edit.edit) == (f"{REPO}#7/comment/3", True)


@pytest.mark.parametrize(("action", "edit"), [("create", False), ("update", True)])
def test_a_notes_action_outranks_its_times(action, edit):
    note = lab_note(action=action, updated_at=T0 if edit else T2)
    assert one("note", note, issue=lab_issue()).edit is edit


def test_a_note_on_a_diff_has_its_place():
    note = lab_note(position={"new_path": "a.py", "new_line": None, "old_line": 4})
    event = one("note", note, merge_request=lab_request())
    assert (event.kind, event.path, event.line, str(event.ref)) == ("review_comment", "a.py", 4, f"{REPO}!7")


def test_system_notes_and_notes_on_commits_are_ignored():
    assert one("note", lab_note(system=True), issue=lab_issue()).kind == "ignored"
    assert one("note", lab_note(), commit={"id": "abc"}).kind == "ignored"


def test_a_poll_gives_a_note_the_key_of_its_webhook():
    pushed = one("note", lab_note(action="update", updated_at="2026-01-05 09:00:02 UTC"), issue=lab_issue())
    listed = {"id": 3, "body": "Hello", "created_at": T0, "updated_at": "2026-01-05T09:00:02.871Z"}
    polled = msgspec.convert(listed, Note).event(msgspec.convert(lab_issue(labels=["a"]), Issue).topic(ORIGIN))
    assert (polled.key, polled.url, polled.item.labels) == (pushed.key, "https://lab.test/7#note_3", ("a",))


def test_a_failed_pipeline_names_the_jobs_that_failed_it():
    jobs = [{"name": "test", "status": "failed"}, {"name": "lint", "status": "failed", "allow_failure": True}]
    event = one("pipeline", lab_pipeline(), builds=[*jobs, {"name": "build", "status": "success"}])
    assert (event.kind, event.subject, event.text) == ("ci_failed", f"{REPO}/pipeline/31", "Failed jobs: test")
    assert (event.check.sha, event.check.pulls, event.check.reporter) == ("abc", (), "pipeline")


def test_a_retried_pipeline_has_a_new_key_and_a_polled_one_does_not():
    pushed = one("pipeline", lab_pipeline(), merge_request={"iid": 7})
    fetched = lab_pipeline(ref="refs/merge-requests/7/head", finished_at="2026-01-05T09:00:01.5Z")
    polled = msgspec.convert(fetched, Pipeline).event(ORIGIN)
    assert polled.key == pushed.key != one("pipeline", lab_pipeline(finished_at=T2)).key


@pytest.mark.parametrize(
    ("fields", "sha"),
    [
        ({}, ""),
        ({"ref": "refs/merge-requests/7/merge"}, ""),
        ({"ref": "refs/merge-requests/7/head"}, "abc"),
        ({"source_sha": "head"}, "head"),
    ],
)
def test_a_commit_that_may_be_a_merged_result_is_not_taken_for_the_head(fields, sha):
    check = one("pipeline", lab_pipeline(**fields), merge_request={"iid": 7, "target_project_id": 9}).check
    assert (check.sha, [str(ref) for ref in check.pulls]) == (sha, [f"{REPO}!7"])
    assert check.ran_on == ("" if sha else "abc")


def test_a_forks_pipeline_does_not_name_the_forks_own_merge_request():
    assert one("pipeline", lab_pipeline(), merge_request={"iid": 7, "target_project_id": 1}).kind == "ignored"


def test_a_child_pipeline_reports_on_its_parents_run():
    parent = one("pipeline", lab_pipeline())
    child, downstream = (
        one("pipeline", lab_pipeline(id=32, source=source), source_pipeline={"pipeline_id": 31})
        for source in ("parent_pipeline", "pipeline")
    )
    assert child.subject == parent.subject != downstream.subject
    assert child.check.reporter != parent.check.reporter


@pytest.mark.parametrize("state", ["success", "running", "pending", "canceled", "skipped", "manual"])
def test_other_pipelines_are_ignored(state):
    assert one("pipeline", lab_pipeline(status=state)).reason == f"CI has not failed: pipeline is {state}"


def test_a_failed_job_leaves_the_telling_to_its_pipeline():
    assert one("build", None, build_status="failed").reason == "a job's failure is told with its pipeline's"
