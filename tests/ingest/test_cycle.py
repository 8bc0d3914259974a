"""What a poll finds, on each forge."""

import pytest

from registry import Ref
from tests.support.standin import answer

SPAWNING = {"spawn": "labeled"}


@pytest.fixture
def repo(forge):
    return forge.new_repo()


def watched(desk, repo):
    """A registered issue after a first poll: its number and its ref."""
    number = repo.open_issue()
    ref = desk.connect(repo).register(repo.ref(number))
    desk.poll()
    return number, ref


@pytest.mark.parametrize("first", ["webhook", "poll"])
def test_a_comment_that_comes_both_ways_is_told_once(desk, repo, first):
    number, ref = watched(desk, repo)
    desk.listen(repo)
    repo.comment(number, "once")
    for way in (desk.let_in, desk.poll) if first == "webhook" else (desk.poll, desk.let_in):
        way()
        assert desk.told(ref) == ["once"]
    assert [entry.event.kind for entry in desk.app.inbox.event_log.latest(9)] == ["comment"]


def test_two_comments_in_one_second_with_a_poll_between_are_both_told(desk, repo):
    number, ref = watched(desk, repo)
    desk.next_second()
    for _ in range(2):
        repo.comment(number, "same")
        desk.poll()
    assert desk.told(ref) == ["same", "same"]


def test_a_comment_that_shows_late_is_found_in_the_overlap(desk, stand_in):
    repo = stand_in.new_repo()
    number, ref = watched(desk, repo)
    stand_in.offset = 600
    desk.poll()
    stand_in.offset = 570
    repo.comment(number, "late")
    stand_in.offset = 610
    desk.poll()
    assert desk.told(ref) == ["late"]


def test_a_gitlab_note_that_does_not_move_its_issue_is_found(desk, gitlab):
    repo = gitlab.new_repo()
    number, ref = watched(desk, repo)
    gitlab.offset = 58
    repo.comment(number, "unannounced")
    gitlab.offset = 100
    desk.poll()
    gitlab.offset = 160
    repo.comment(number, "announced")
    gitlab.offset = 217
    desk.poll()
    repo.comment(number, "unannounced again")
    gitlab.offset = 3600
    desk.poll()
    assert desk.told(ref) == ["unannounced", "announced", "unannounced again"]


def test_edits_are_told_and_run_no_command(desk, repo):
    number, ref = watched(desk, repo)
    comment = repo.comment(number, "first")
    desk.poll()
    desk.next_second()
    repo.edit_comment(comment, "second\n/router stop")
    desk.poll()
    repo.edit(number, body="more to do")
    desk.poll()
    desk.poll()
    assert desk.told(ref) == ["first", "second\n/router stop", "edited"]
    assert desk.events(ref)[-1].item.body == "more to do"
    assert desk.record(ref).live


def test_an_issue_older_than_the_first_poll_is_not_taken_for_edited_until_it_is(desk, stand_in):
    repo = stand_in.new_repo()
    commented, edited = repo.open_issue(), repo.open_issue()
    stand_in.offset = 3600
    refs = [desk.connect(repo).register(repo.ref(number)) for number in (commented, edited)]
    desk.poll()
    repo.comment(commented, "hello")
    repo.edit(edited, title="Another title")
    desk.poll()
    assert [desk.told(ref) for ref in refs] == [["hello"], ["edited"]]


def test_an_old_comment_that_is_edited_is_told(desk, github):
    repo = github.new_repo()
    number, ref = watched(desk, repo)
    comment = repo.comment(number, "first")
    github.offset = 3600
    desk.poll()
    repo.edit_comment(comment, "second")
    desk.poll()
    assert desk.told(ref) == ["first", "second"]


@pytest.mark.parametrize("forge", ["gitea", "github"], indirect=True)
def test_a_review_drafted_before_a_poll_and_submitted_after_is_told_with_its_inline_comments(desk, repo):
    pull = repo.open_pull()
    draft = repo.review(pull, "PENDING", "draft", [("work.txt", 2, "inline")], by="rev")
    desk.next_second()
    repo.server.offset = 3600  # the real Gitea has none: there, the draft is older than the record
    ref = desk.connect(repo).register(repo.ref(pull))
    desk.poll()
    assert desk.told(ref) == []
    repo.submit(pull, draft, "REQUEST_CHANGES", "please")
    desk.poll()
    review, inline = desk.events(ref)
    assert (review.text, review.verdict) == ("please", "changes_requested")
    assert (inline.text, inline.path, inline.line, inline.edit) == ("inline", "work.txt", 2, False)


@pytest.mark.parametrize("first", ["webhook", "poll"])
def test_a_reply_to_an_old_review_on_gitea_is_told_once_and_alone(desk, gitea, first):
    repo = gitea.new_repo()
    pull = repo.open_pull()
    review = repo.review(pull, "COMMENT", "old", [("work.txt", 2, "old too")])
    desk.next_second()
    ref = desk.connect(repo).register(repo.ref(pull))
    desk.listen(repo)
    repo.reply(pull, review, "work.txt", 2, "a reply")
    for way in (desk.let_in, desk.poll) if first == "webhook" else (desk.poll, desk.let_in):
        way()
        assert desk.told(ref) == ["a reply"]


def test_a_gitlab_note_whose_hook_has_no_action_is_told_once_and_its_edit_once(desk, gitlab):
    repo = gitlab.new_repo()
    number, ref = watched(desk, repo)
    comment = repo.comment(number, "first")
    desk.listen(repo)
    for text in ("first", "first", "second", "second"):
        if text == "second":
            gitlab.offset += 5
            repo.edit_comment(comment, text)
        repo.send_note(number, repo.details[number]["notes"][0])
        desk.let_in()
        desk.poll()
    assert desk.told(ref) == ["first", "second"]


def test_the_draft_of_the_tokens_own_user_is_not_told(desk, gitea):
    repo = gitea.new_repo()
    pull = repo.open_pull()
    ref = desk.connect(repo).register(repo.ref(pull))
    repo.review(pull, "PENDING", "draft", [("work.txt", 2, "inline")], by="octo")
    repo.comment(pull, "public")
    desk.poll()
    assert desk.told(ref) == ["public"]


def test_what_happens_between_two_polls_is_told_in_order(desk, repo):
    number, ref = watched(desk, repo)
    pull = repo.open_pull(f"Closes #{number}")
    repo.comment(pull, "on the change")
    repo.review(pull, "APPROVED")
    repo.status(pull, "failure")
    repo.merge(pull)
    desk.poll()
    desk.poll()
    assert [event.kind for event in desk.events(ref)] == ["comment", "review", "ci_failed", "merged"]
    assert desk.events(ref)[-1].actor == "octo"


@pytest.mark.parametrize(
    "states", [("closed",), ("closed", "open"), ("closed", "open", "closed"), ("closed", "open", "closed", "open")]
)
def test_a_record_ends_in_the_state_of_its_issue(desk, repo, states):
    number, ref = watched(desk, repo)
    repo.comment(number, "last words")
    for state in states:
        repo.edit(number, state=state)
    desk.poll()
    assert (desk.told(ref), desk.record(ref).live) == (["last words"], states[-1] == "open")


def test_a_close_is_not_taken_for_a_repeat_because_a_comment_showed_it_first(desk, github):
    repo = github.new_repo()
    number, ref = watched(desk, repo)
    for state in ("closed", "open"):
        repo.edit(number, state=state)
    github.offset = 1
    repo.comment(number, "last words")
    github.offset = 2
    repo.edit(number, state="closed")
    desk.poll()
    assert (desk.told(ref), desk.record(ref).live) == (["last words"], False)


def test_a_close_whose_webhook_has_another_time_is_told_once(desk, gitlab):
    repo = gitlab.new_repo()
    number, ref = watched(desk, repo)
    desk.listen(repo)
    pull = repo.open_pull(f"Closes #{number}")
    desk.poll()
    repo.edit(pull, state="closed")
    gitlab.offset = 2
    repo.items[pull]["closed_at"] = gitlab.now()
    desk.let_in(2)
    desk.poll()
    assert desk.told(ref) == ["closed"]


def test_gitlab_counts_issues_and_merge_requests_apart(desk, gitlab):
    repo = gitlab.new_repo()
    issue, request = repo.open_issue(), repo.open_pull()
    refs = [desk.connect(repo).register(repo.ref(number)) for number in (issue, request)]
    repo.comment(issue, "issue")
    repo.comment(request, "request")
    desk.poll()
    assert [ref[-2:] for ref in refs] == ["#1", "!1"]
    assert [desk.told(ref) for ref in refs] == [["issue"], ["request"]]


def test_a_label_starts_an_agent_only_on_the_word_of_who_added_it(desk, stand_in):
    repo = stand_in.new_repo()
    desk.connect(repo, routing=SPAWNING).poll()
    by_stranger, by_reviewer = repo.open_issue(by="octo"), repo.open_issue(by="stranger")
    repo.label(by_stranger, "agent", by="stranger")
    repo.label(by_reviewer, "agent", by="rev")
    desk.poll()
    assert desk.record(repo.ref(by_stranger)) is None
    assert [event.actor for event in desk.events(repo.ref(by_reviewer))] == ["rev"]


def test_a_label_whose_history_lags_is_not_put_down_to_the_author(desk, github):
    repo = github.new_repo()
    desk.connect(repo, routing=SPAWNING).poll()
    number = repo.open_issue(by="octo")
    github.offset = 5
    repo.label(number, "agent", by="stranger")
    github.fail("issues/events", answer(200, []))
    desk.poll()
    assert desk.record(repo.ref(number)) is None


def test_a_label_starts_one_agent_and_each_comment_is_in_its_brief_or_after_it(desk, repo):
    desk.connect(repo, routing=SPAWNING).listen(repo)
    desk.poll()
    number = repo.open_issue("Mend it", "It is broken.")
    repo.comment(number, "before")
    desk.next_second()
    repo.label(number, "agent")
    repo.comment(number, "after")
    desk.poll()
    desk.let_in(4)
    brief, later = desk.events(repo.ref(number))
    assert (brief.item.body, [one.text for one in brief.history], later.text) == ("It is broken.", ["before"], "after")


def test_a_labelled_pull_request_that_a_record_lists_is_owned_at_first_sight(desk, repo):
    number = repo.open_issue()
    ref = desk.connect(repo, routing=SPAWNING).register(repo.ref(number))
    desk.poll()
    pull = repo.open_pull()
    desk.app.store.link_pull_request(Ref.parse(ref), Ref.parse(repo.ref(pull)))
    repo.label(pull, "agent")
    repo.comment(pull, "hello")
    desk.poll()
    assert (desk.told(ref), len(desk.app.store.scan().records)) == (["hello"], 1)


@pytest.mark.parametrize("reworded", [True, False])
def test_a_start_does_not_vouch_for_what_a_stranger_wrote_after_it(desk, stand_in, reworded):
    repo = stand_in.new_repo()
    desk.connect(repo, routing=SPAWNING).poll()
    number = repo.open_issue(body="harmless", by="stranger")
    stand_in.offset = 100
    repo.label(number, "agent")
    stand_in.offset = 200
    repo.comment(number, "thanks", by="stranger")
    if reworded:
        repo.edit(number, by="stranger", body="harmful")
    desk.poll()
    (brief,) = desk.events(repo.ref(number))
    assert "left out" in brief.item.body if reworded else brief.item.body == "harmless"


@pytest.mark.parametrize("renamed_in_config", [False, True])
def test_records_follow_a_rename_and_nothing_is_told_again(desk, repo, renamed_in_config):
    number, _ = watched(desk, repo)
    pull = repo.open_pull(f"Closes #{number}")
    repo.comment(number, "before")
    repo.status(pull, "failure")
    desk.poll()
    repo.rename("moved")
    repo.comment(number, "after")
    if renamed_in_config:
        desk.connect(repo)
    desk.poll()
    desk.poll()
    assert [event.kind for event in desk.events(repo.ref(number))] == ["comment", "ci_failed", "comment"]
    assert [str(endpoint.ref) for endpoint in desk.record(repo.ref(number)).endpoints] == [repo.ref(pull)]


def test_an_item_that_is_deleted_during_a_poll_holds_nothing_back(desk, github):
    repo = github.new_repo()
    number, ref = watched(desk, repo)
    github.fail(f"pulls/{repo.open_pull()}", answer(410), times=99)
    repo.comment(number, "still here")
    desk.poll()
    assert desk.told(ref) == ["still here"]
