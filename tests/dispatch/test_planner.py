"""Sequences of events through the real inbox, planner and records."""

import pytest

from registry import Ref, Repo, StoreError
from router.dispatch import outbox
from router.events import Check, Event, Item
from router.operations import events, sessions
from router.routing import rules
from tests.support.payloads import check_run, check_suite, comment, issue, pull, pull_comment, ref, renamed, review

ISSUE, PULL, OTHER = ref(15), ref(16), ref(14)
CLOSES = {"body": "Closes #15"}


@pytest.fixture
def linked(desk):
    desk.add(ISSUE)
    desk.send(pull("opened", **CLOSES))
    return desk


def test_both_owners_hear_after_the_linkage_is_gone(desk):
    desk.add(ISSUE, OTHER)
    desk.send(pull("opened", body="Closes #15, closes #14"), pull("edited"), pull_comment("hi"))
    assert [(d.owner.number, d.event.text) for d in desk.queue(PULL)] == [(15, "hi")]
    assert (desk.told(OTHER), desk.told(ISSUE), desk.record(PULL)) == (["hi"], [], None)


def test_an_opening_that_is_overtaken_by_its_edit_still_links(desk):
    desk.add(ISSUE)
    opened = pull("opened", **CLOSES)
    desk.send(pull("edited"), opened)
    assert desk.endpoints(ISSUE) == {16: "active"}


def test_close_and_reopen_in_any_order(linked):
    closed, reopened = pull("closed"), pull("reopened")
    assert "came first" in linked.reason(linked.send(reopened, closed))
    assert linked.endpoints(ISSUE) == {16: "active"}
    linked.send(pull("closed"))
    assert (linked.endpoints(ISSUE), linked.record(ISSUE).status) == ({16: "closed"}, "active")
    linked.send(pull_comment("late", state="closed"), pull("reopened"), pull_comment("again"))
    assert (linked.told(ISSUE), linked.told(PULL)) == (["closed", "late"], ["again"])


def test_endpoints_survive_the_issue_closing_and_reopening(linked):
    linked.send(issue("closed"))
    assert (linked.record(ISSUE).status, linked.endpoints(ISSUE)) == ("closed", {16: "active"})
    linked.send(issue("reopened"), pull_comment("hi"))
    assert (linked.record(ISSUE).status, linked.told(PULL)) == ("active", ["hi"])


def test_a_stranger_links_nothing_and_is_not_heard(desk):
    desk.add(ISSUE)
    key = desk.send(pull("opened", author="eve", by="eve", **CLOSES))
    assert "its author (eve) is not in `allow`" in desk.reason(key)
    assert 'add "eve"' in desk.reason(desk.send(comment("hi", by="eve")))
    assert (desk.endpoints(ISSUE), desk.app.inbox.deliveries.waiting()) == ({}, {})


def test_a_pull_request_for_a_closed_record_says_how_to_be_heard(desk):
    desk.add(ISSUE)
    key = desk.send(issue("closed"), review("approved", branch="issue-15-more"))
    assert f"the record of {ISSUE} is closed" in desk.reason(key)
    assert f"router sessions resume {ISSUE}" in desk.reason(key)
    sessions.resume(desk.app, Ref.parse(ISSUE))
    desk.send(pull_comment("now"))
    assert desk.told(PULL) == ["now"]


def test_unlinking_holds_until_the_linkage_changes(linked):
    sessions.unlink(linked.app, Ref.parse(ISSUE), Ref.parse(PULL))
    assert "unlinked" in linked.reason(linked.send(pull_comment("hi", **CLOSES)))
    linked.send(pull("edited"), pull("edited", **CLOSES))
    assert linked.endpoints(ISSUE) == {16: "active"}


def test_each_change_of_a_text_is_told_once(linked):
    first, second, same, back = (
        comment(text, id=7, action=action)
        for text, action in [("a", "created"), ("b", "edited"), ("b", "edited"), ("a", "edited")]
    )
    overtaken, newest = comment("old", id=7, action="edited"), comment("new", id=7, action="edited")
    linked.send(first, second, same, back, newest, overtaken)
    assert linked.told(ISSUE) == ["a", "b", "a", "new"]


def test_an_issue_edit_is_told_though_a_comment_showed_it_first(linked):
    edit = issue("edited", body="new")
    linked.send(comment("hi", body="new"), edit, issue("edited", body="new"))
    assert linked.told(ISSUE) == ["hi", "edited"]


def test_a_command_runs_once(linked):
    linked.send(comment("/router pause", id=7), comment("/router resume"))
    linked.send(comment("/router pause\n/router stop", id=7, action="edited"))
    assert (linked.record(ISSUE).status, linked.told(ISSUE)) == ("active", [])


def test_one_ci_failure_is_told_once_and_a_new_run_again(linked):
    linked.send(check_run(), check_suite(), check_run(conclusion="success", name="lint"))
    assert linked.told(PULL) == ["ci_failed"]
    linked.send(check_run(pulls=[16]), check_suite(pulls=[16]))
    assert linked.told(PULL) == ["ci_failed"] * 2


def test_ci_is_told_for_the_current_head_only(linked):
    linked.send(pull("synchronize", head="b" * 40))
    assert "is now bbbb" in linked.reason(linked.send(check_run(pulls=[16])))
    assert "no pull request" in linked.reason(linked.send(check_run(head="c" * 40, suite=2)))
    assert linked.told(PULL) == []
    linked.send(pull("synchronize", head="c" * 40))
    assert linked.told(PULL) == ["ci_failed"]


def test_a_link_by_hand_knows_the_head_that_was_seen(desk):
    desk.add(ISSUE)
    desk.send(pull("opened"), pull_comment("earlier"))
    sessions.link(desk.app, Ref.parse(ISSUE), Ref.parse(PULL))
    desk.send(check_run())
    assert desk.told(PULL) == ["ci_failed"]


def test_records_and_queues_follow_a_rename(linked):
    late = comment("late")
    linked.send(comment("before"), renamed("octo/repo", "octo/new"), late, check_run(repo="octo/new"))
    assert (linked.record(ISSUE), linked.endpoints(ref(15, "octo/new"))) == (None, {16: "active"})
    assert linked.told(ref(15, "octo/new")) == ["before", "late"]
    assert linked.told(ref(16, "octo/new")) == ["ci_failed"]


def test_a_known_repository_under_a_new_name_is_a_rename(desk):
    def said(text, name, at):
        repo = Repo.parse(f"gitea:host/octo/{name}")
        where = {"repo": repo, "ref": Ref(repo, 1), "repo_id": "9", "item": Item()}
        return Event(key=text, kind="comment", actor="rev", text=text, at=at, **where)

    desk.add("gitea:host/octo/old#1")
    desk.accept(said("a", "old", 1), said("b", "new", 3), said("late", "old", 2))
    assert desk.told("gitea:host/octo/new#1") == ["a", "b", "late"]


def test_a_start_gives_the_allowed_comments_and_links_what_was_seen(desk):
    desk.send(comment("mine"), comment("theirs", by="eve"), pull("opened", **CLOSES))
    desk.send(issue("labeled", label="agent", title="Do it"), issue("labeled", label="agent"))
    (brief,) = desk.queue(ISSUE)
    assert (brief.brief, brief.event.item.title, [e.text for e in brief.event.history]) == (True, "Do it", ["mine"])
    assert desk.endpoints(ISSUE) == {16: "active"}


def test_a_start_on_a_linked_pull_request_is_for_its_issue(desk):
    desk.send(pull_comment("/router start", **CLOSES))
    assert (desk.record(PULL), desk.endpoints(ISSUE), len(desk.queue(ISSUE))) == (None, {16: "active"}, 1)


def test_events_wait_in_order_for_a_record_broken_beyond_recognition(linked):
    linked.add(OTHER)
    (path,) = linked.app.store.folder.glob("*-15.json")
    good = path.read_bytes()
    path.write_text("oops")
    linked.restart()
    key = linked.send(pull_comment("one"), issue("labeled", label="agent"), comment("free", 14), pull_comment("two"))
    assert path.name in linked.reason(key)
    assert (linked.told(OTHER), linked.told(PULL), path.read_text()) == (["free"], [], "oops")
    path.write_bytes(good)
    linked.route()
    assert (linked.told(PULL), linked.told(ISSUE)) == (["one", "two"], [])


def test_what_was_held_for_a_record_is_not_overtaken_once_it_is_mended(desk, monkeypatch):
    desk.add(ISSUE, harness="")
    desk.send(pull("opened", **CLOSES))
    (path,) = desk.app.store.folder.glob("*-15.json")
    good = path.read_bytes()
    path.write_text("oops")
    desk.send(pull_comment("one"))
    path.write_bytes(good)
    with monkeypatch.context() as patch:
        patch.setattr(desk, "route", lambda: desk.app.planner.run(records_changed=False))
        desk.send(comment("two"))
    desk.route()
    assert desk.told(ISSUE) == ["one", "two"]


def test_a_change_that_could_not_be_written_is_applied_after_a_restart(desk, monkeypatch):
    def refuse(_store, _change):
        raise StoreError("read-only")

    desk.add(ISSUE)
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "apply", refuse)
        assert desk.reason(desk.send(pull("opened", **CLOSES), pull("edited"), pull_comment("hi"))) == "read-only"
    desk.restart()
    desk.route()
    assert (desk.endpoints(ISSUE), desk.told(PULL)) == ({16: "active"}, ["hi"])


def test_an_event_that_makes_us_raise_is_dead_and_the_rest_go_on(linked, monkeypatch):
    real = rules.plan
    with monkeypatch.context() as patch:
        patch.setattr(rules, "plan", lambda case: 1 / 0 if case.event.text == "poison" else real(case))
        key = linked.send(comment("poison"))
        linked.send(comment("fine"))
    (story,) = events.explain(linked.app, key)
    assert (story.outcome, "ZeroDivisionError" in story.entry.reason) == ("dead", True)
    assert linked.app.inbox.event_log.retry_dead() == 1
    linked.route()
    assert linked.told(ISSUE) == ["fine", "poison"]


def happened(kind, at, number=16, **more):
    item = Ref.parse(ref(number))
    where = {"forge": "github", "repo": item.repo, "ref": item, "item": Item(pull=number == 16)}
    return Event(kind=kind, actor="octo", at=at, **{"key": f"{kind}/{at}"} | where | more)


def test_a_merge_is_final_and_one_close_is_told_once(linked):
    linked.accept(happened("closed", 100), happened("closed", 101), happened("reopened", 102), happened("merged", 103))
    linked.accept(happened("reopened", 103), happened("closed", 200))
    assert (linked.told(ISSUE), linked.endpoints(ISSUE)) == (["closed", "merged"], {16: "closed"})


def test_a_pull_request_outlives_its_issue_but_not_a_stop(linked):
    with linked.app.store.edit(Ref.parse(ISSUE)) as record:
        record.endpoints[0].bind("its-pane", None)
    linked.send(issue("closed"), pull_comment("heard"))
    assert linked.told(PULL) == ["heard"]
    linked.send(pull_comment("/router stop"), pull_comment("unheard"))
    assert linked.told(PULL) == []


def test_a_second_report_of_a_label_does_not_undo_a_stop(desk):
    desk.accept(happened("labeled", 100, 15, labels=("agent",)))
    desk.send(comment("/router stop"))
    desk.accept(happened("labeled", 100, 15, labels=("agent",), key="as a poll has it"))
    assert desk.record(ISSUE).status == "closed"
    desk.accept(happened("labeled", 200, 15, labels=("agent",)))
    assert desk.record(ISSUE).status == "active"


def test_a_job_that_began_after_the_last_failure_is_a_new_one(linked):
    linked.send(check_run(name="build"), check_run(name="lint"))
    assert linked.told(PULL) == ["ci_failed"] * 2


def test_a_pipeline_on_a_merge_of_the_head_counts_and_one_on_a_former_head_does_not(linked):
    linked.send(pull("synchronize", head="b" * 40))
    for at, commit in enumerate(["a" * 40, "f" * 40]):
        check = Check(name="ci", sha="", reporter="pipeline", pulls=(Ref.parse(PULL),), ran_on=commit)
        linked.accept(happened("ci_failed", at, ref=None, item=None, check=check, subject=commit, text=commit[0]))
    assert linked.told(PULL) == ["f"]


def test_a_name_that_was_given_up_may_be_taken_again(linked):
    linked.send(renamed("octo/repo", "octo/new"))
    linked.add(ISSUE)
    linked.send(comment("another repository"))
    assert (linked.told(ISSUE), linked.told(ref(15, "octo/new"))) == (["another repository"], [])


def test_a_record_mended_between_two_events_hears_them_in_order(linked):
    (path,) = linked.app.store.folder.glob("*-15.json")
    good = path.read_bytes()
    path.write_text("oops")
    linked.send(comment("one"))
    path.write_bytes(good)
    linked.app.inbox.accept([happened("comment", 1, 15, text="two")])
    linked.app.planner.run(records_changed=False)
    linked.route()
    assert linked.told(ISSUE) == ["one", "two"]


def test_a_child_that_was_closed_or_deleted_meanwhile_is_not_started(linked):
    linked.send(issue("closed"))
    linked.accept(
        happened("start", 1, 15, forge="", item=None, for_child=True), happened("start", 2, 14, for_child=True)
    )
    assert (linked.record(ISSUE).status, linked.record(OTHER), linked.queue(ISSUE)) == ("closed", None, [])


def test_what_a_record_says_was_heard_is_not_told_by_a_new_inbox(linked):
    linked.app.store.touch(Ref.parse(ISSUE), ["comment/1"], Ref.parse(PULL))
    linked.accept(happened("comment", 1, text="old"), happened("comment", 2, text="new"))
    assert (linked.told(PULL), "has heard it already" in linked.reason("comment/1")) == (["new"], True)
