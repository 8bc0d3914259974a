"""A server, a proxy or a token that offers only a part of the API."""

import pytest

from tests.support.standin import answer

EXTRAS = r"graphql|check-runs|/actions/|closes_issues|repo1$|/(issues|pulls|merge_requests|pipelines)/\d+($|/jobs)"


def kinds(desk, ref):
    return sorted(event.kind for event in desk.events(ref))


@pytest.mark.parametrize("status", [403, 404])
def test_the_lists_alone_are_enough(desk, stand_in, status):
    stand_in.fail(EXTRAS, answer(status), times=999)
    repo = stand_in.new_repo()
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    comment = repo.comment(number, "on the issue")
    repo.comment(pull := repo.open_pull(branch="issue-1-mend"), "on the change")
    desk.poll()
    stand_in.offset = 3600
    desk.poll()
    repo.edit_comment(comment, "edited")
    repo.status(pull, "failure")
    desk.poll()
    repo.merge(pull)
    desk.poll()
    assert kinds(desk, ref) == ["ci_failed", "comment", "comment", "comment", "merged"]


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(("refused", "told"), [(r"/status\?", ["test"]), (r"/status\?|check-runs|/actions/", [])])
def test_a_source_of_ci_that_is_refused_fails_nothing_and_idles_for_free(desk, github, status, refused, told):
    github.fail(refused, answer(status), times=999)
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(pull := repo.open_pull()))
    repo.fail_job(pull, "Run tests", "it broke")
    desk.poll()
    github.requests.clear()
    desk.poll()
    assert [event.check.name for event in desk.events(ref)] == told
    assert {request.status for request in github.requests} == {304}


def test_a_missing_history_or_list_of_reviews_costs_no_comment(desk, stand_in):
    stand_in.fail("resource_.*_events|/reviews", answer(404), times=999)
    repo = stand_in.new_repo()
    ref = desk.connect(repo).register(repo.ref(pull := repo.open_pull()))
    repo.comment(pull, "words")
    repo.review(pull, "COMMENT", inline=[("work.txt", 2, "inline")])
    desk.poll()
    assert sorted(desk.told(ref)) == ["inline", "words"]


@pytest.mark.parametrize(("refused", "status"), [("/notes", 404), (r"merge_requests\?", 403)])
def test_words_that_gitlab_refuses_once_are_a_fault_and_come_later(desk, gitlab, refused, status):
    repo = gitlab.new_repo()
    ref = desk.connect(repo).register(repo.ref(pull := repo.open_pull()))
    desk.poll()
    repo.comment(pull, "words")
    gitlab.offset = 3600
    gitlab.fail(refused, answer(status))
    desk.poll(failing=True)
    desk.poll()
    assert desk.told(ref) == ["words"]


@pytest.mark.parametrize("status", [404, 405, 502])
def test_without_graphql_a_strangers_text_is_left_out_and_the_poll_goes_on(desk, github, status):
    github.fail("graphql", answer(status), times=999)
    repo = github.new_repo()
    desk.connect(repo, routing={"spawn": "labeled"}).poll()
    repo.label(number := repo.open_issue(by="stranger"), "agent")
    github.offset = 5
    repo.edit(number, by="stranger", body="harmful")
    desk.poll()
    assert "left out" in desk.events(repo.ref(number))[0].item.body


def test_a_comment_that_names_its_issue_by_its_web_url_alone_arrives(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    repo.comment(number, "words")
    repo.comments[0]["html_url"] = repo.comments[0].pop("issue_url") + "#issuecomment-7"
    desk.poll()
    assert desk.told(ref) == ["words"]


def test_a_gitlab_project_without_merge_requests_is_polled(desk, gitlab):
    repo = gitlab.new_repo()
    repo.has_requests = False
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    repo.comment(number, "words")
    desk.poll()
    assert desk.told(ref) == ["words"]


@pytest.mark.parametrize("unit", ["has_issues", "has_pull_requests"])
def test_a_gitea_repository_with_issues_or_pull_requests_turned_off_is_polled(desk, gitea, unit):
    repo = gitea.new_repo()
    gitea.call("PATCH", f"repos/{repo.name}", **{unit: False})
    number = repo.open_pull() if unit == "has_issues" else repo.open_issue()
    ref = desk.connect(repo).register(repo.ref(number))
    repo.comment(number, "words")
    desk.poll()
    assert desk.told(ref) == ["words"]
