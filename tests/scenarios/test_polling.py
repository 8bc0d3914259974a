import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.forges import connect
from tests.support.seat import ROUTER
from tests.support.waiting import until


def headlines(seat, ref):
    """What happened, for each event that this conversation was told, less the refs."""
    lines = seat.lines(ref)
    found = (
        re.match(r"\| \[router\] (Comment|Review|Inline comment|CI failed|Pull request)\b.*", line) for line in lines
    )
    return [re.sub(r" (on )?\w+:\S+[#!]\d+", "", match[0]).removeprefix("| [router] ") for match in found if match]


def is_settled(seat):
    stories = seat.json("events", "list")
    return all(s["reason"] or {d["state"] for d in s["deliveries"]} == {"delivered"} for s in stories)


@pytest.mark.parametrize("way", ["webhooks", "polls", "both"])
def test_one_story_sounds_the_same_however_it_arrives(seat, forge, way):
    """Given an issue with an agent,
    when it is discussed, and a pull request is opened, unlinked, reviewed, failed by CI and merged,
    then the panes hear the same events, each once: by webhooks alone, by `router poll` with no daemon, and by both."""
    repo = forge.new_repo()
    connect(seat, repo, polling={"every": 0.3} if way == "both" else {})
    if way != "polls":
        seat.serve().run("hooks", "install", repo.name, "--url", seat.url)

    def then(condition):
        if way == "polls":
            done = seat.run("poll")
            assert done.stdout + done.stderr == ""
        until(condition, timeout=60)

    issue = repo.ref(number := repo.open_issue())
    seat.adopt(issue)
    repo.comment(number, "on the issue")
    then(lambda: seat.heard(issue))
    pull = repo.ref(change := repo.open_pull(f"Closes #{number}"))
    then(lambda: "pullRequests" in seat.record(issue))
    repo.edit(change, body="No link.")
    repo.comment(change, "on the change")
    then(lambda: "on the change" in seat.heard(pull))
    repo.review(change, "APPROVED", inline=[("work.txt", 2, "a nit")])
    then(lambda: "a nit" in seat.heard(pull))
    repo.status(change, "failure")
    then(lambda: "CI failed" in headlines(seat, pull))
    repo.merge(change)
    repo.edit(number, state="closed")
    then(lambda: seat.record(issue)["status"] == "closed")
    if way != "webhooks":
        seat.run("poll")
    until(lambda: is_settled(seat) and len(headlines(seat, issue)) >= 2)

    assert headlines(seat, issue) == ["Comment by rev", "Pull request was merged by octo"]
    assert headlines(seat, pull) == ["Comment by rev", "Review by rev: approved", "Inline comment by rev", "CI failed"]
    said = ["on the change", "work.txt:2", "a nit"]
    assert [line for line in seat.heard(pull) if line in said] == said
    assert [entry["status"] for entry in seat.record(issue)["pullRequests"]] == ["closed"]


def adopted(seat, repo, **tables):
    connect(seat, repo, **tables)
    seat.adopt(ref := repo.ref(repo.open_issue()))
    seat.run("poll")
    return ref


def test_250_comments_arrive_in_order_though_the_poll_is_killed_while_it_delivers(seat, gitea):
    """Given 250 comments made on a real Gitea between two polls,
    when the poll is killed once the first have reached the pane, and is run again,
    then the pane has each of them once, in order."""
    repo = gitea.new_repo()
    ref, texts = adopted(seat, repo), [f"comment {place} " + "." * 1000 for place in range(250)]
    for text in texts:
        repo.comment(1, text)
    mine = seat.config["harnesses"]["mine"]
    seat.configure(harnesses={"mine": mine | {"settle": 2}})  # or it may be through before the kill
    with subprocess.Popen([*ROUTER, "poll"], env=seat.env) as poll:
        until(lambda: seat.prompts(ref) or poll.poll() is not None, "the first prompt")
        poll.kill()
    assert poll.returncode == -signal.SIGKILL
    seat.configure(harnesses={"mine": mine})
    seat.run("poll")
    seat.hears(ref, texts[-1])
    assert seat.heard(ref) == texts


def test_a_poll_killed_between_two_pages_loses_and_repeats_nothing(seat, stand_in):
    """Given 250 comments, which fill three pages,
    when the poll is killed as it asks for the second, and is run again an hour later,
    then the pane has each of them once, in order."""
    repo = stand_in.new_repo()
    ref, texts = adopted(seat, repo), [f"comment {place}" for place in range(250)]
    for text in texts:
        repo.comment(1, text)
    stand_in.offset = 3600
    stand_in.fail(r"(comments|notes)\?.*&page=2", lambda _request: poll.kill())
    with subprocess.Popen([*ROUTER, "poll"], env=seat.env) as poll:
        assert poll.wait(60) == -signal.SIGKILL
    seat.run("poll")
    seat.hears(ref, texts[-1])
    assert seat.heard(ref) == texts


def test_overlapping_runs_from_cron_tell_each_comment_once(seat, github):
    """Given cron's bare environment,
    when three polls run at once,
    then all succeed in silence, and the comment is told once."""
    repo = github.new_repo()
    ref = adopted(seat, repo)
    repo.comment(1, "once")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: seat.run("poll", env={"PATH": "/usr/bin:/bin"}), range(3)))
    seat.hears(ref, "> once")
    assert ([run.stdout + run.stderr for run in runs], seat.heard(ref)) == (["", "", ""], ["once"])


def test_a_failing_repository_is_one_line_and_exit_1(seat, github):
    """Given two repositories, of which the first is gone,
    when they are polled,
    then one line names it, the exit status is 1, and the other's comment is delivered."""
    gone, repo = github.new_repo(), github.new_repo()
    ref = adopted(seat, repo)
    connect(seat, gone, repo)
    del github.repos[gone.name]
    repo.comment(1, "still heard")
    (line,) = seat.run("poll", status=1).stderr.splitlines()
    assert gone.name in line and "404" in line
    seat.hears(ref, "> still heard")


def test_serve_catches_up_at_start_and_does_not_wait_for_a_slow_forge_to_stop(seat, github):
    """Given a comment made while `serve` was down, and an hour between polls,
    when `serve` starts, and is stopped again while a forge does not answer,
    then the comment arrives at once, and the exit is clean."""
    repo, slow = github.new_repo(), github.new_repo()
    ref = adopted(seat, repo)
    connect(seat, repo, slow, polling={"every": 3600})
    repo.comment(1, "while you were out")
    over, answered = threading.Event(), []
    github.fail(slow.name, lambda _request: answered.append(over.wait(25)))
    seat.serve().hears(ref, "> while you were out")
    until(lambda: github.asked(slow.name))
    assert (seat.stop(), answered) == (0, [])
    over.set()
    assert "Traceback" not in seat.log
