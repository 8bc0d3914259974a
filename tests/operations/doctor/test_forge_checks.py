import pytest

from router.config import load
from router.home import Home
from router.operations.doctor import settings
from router.operations.doctor.findings import CheckContext
from router.storage import Inbox
from tests.support.forges import connect
from tests.support.standin import answer
from tests.support.waiting import until


def findings(seat, check):
    home = Home.find(seat.home)
    inbox = Inbox(home.inbox) if home.inbox.exists() else None
    try:
        return [f"{level}: {message}" for level, message, _ in check(CheckContext(home, load(home.config_file), inbox))]
    finally:
        if inbox:
            inbox.db.close()


def test_a_good_token_passes_and_a_wrong_one_does_not(seat, forge):
    connect(seat, repo := forge.new_repo())
    assert findings(seat, settings.tokens) == [f"ok: {forge.kind}: the token reads {repo.name}"]
    (seat.home / "token").write_text("wrong")
    (finding,) = findings(seat, settings.tokens)
    assert finding.startswith("fault") and "the token is wrong" in finding


@pytest.mark.parametrize(("token", "level"), [(None, "ok"), ("wrong", "fault")])
def test_a_token_is_checked_without_a_repository(seat, gitea, token, level):
    connect(seat, gitea.new_repo())
    seat.configure(repos=[])
    (seat.home / "token").write_text(token or gitea.token)
    assert findings(seat, settings.tokens)[0].startswith(level)


@pytest.mark.parametrize(("polling", "level"), [({}, "note"), ({"every": 60}, "fault")])
def test_no_token_is_a_fault_only_for_a_seat_that_polls(seat, github, polling, level):
    connect(seat, github.new_repo(), polling=polling)
    (seat.home / "token").write_text("")
    assert findings(seat, settings.tokens)[0].startswith(level)
    assert not github.requests


def test_a_rate_limit_is_kept_to_and_not_blamed_on_the_token(seat, github):
    connect(seat, github.new_repo())
    github.fail("", answer(403, X_RateLimit_Remaining=0, X_RateLimit_Reset=int(github.time() + 600)))
    seat.run("poll", status=1)
    (finding,) = findings(seat, settings.tokens)
    assert finding.startswith("note") and "rate limit" in finding and len(github.requests) == 1


def test_a_token_that_reads_the_items_but_not_the_repository_itself_passes(seat, stand_in):
    connect(seat, stand_in.new_repo())
    stand_in.fail("repo1$", answer(403))
    assert findings(seat, settings.tokens)[0].startswith("ok")


def test_a_repository_that_does_not_exist_is_a_fault(seat, forge):
    repo = forge.new_repo()
    repo.name += "-mistyped"
    connect(seat, repo)
    assert "answered 404" in findings(seat, settings.tokens)[0]


def test_a_renamed_repository_is_named(seat, github):
    connect(seat, repo := github.new_repo())
    repo.rename("moved")
    assert findings(seat, settings.tokens) == ["fault: github: octo/repo1 is now octo/moved"]


def test_a_webhook_and_a_poll_are_told_apart(seat, github):
    connect(seat, repo := github.new_repo())
    repo.open_pull()
    assert [finding[:4] for finding in findings(seat, settings.last_heard)] == ["note", "note"]
    seat.run("poll")
    webhook, poll = findings(seat, settings.last_heard)
    assert seat.json("events", "list") and "no webhook has come" in webhook and "was last polled at 20" in poll
    seat.serve().run("hooks", "install", repo.name, "--url", seat.url)
    repo.open_issue()
    until(lambda: "the last webhook came at 20" in findings(seat, settings.last_heard)[0])
    github.fail("", answer(502))
    seat.run("poll", status=1)
    assert "the last try said: GET" in findings(seat, settings.last_heard)[1]
