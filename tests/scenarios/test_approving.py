import pytest

from tests.support.forges import connect
from tests.support.loops import Walk
from tests.support.waiting import until


def polled_pull(seat, repo):
    """A pull request that a poll has linked, and its loop."""
    connect(seat, repo)
    seat.configure(repos=[entry | {"loop": "standard"} for entry in seat.config["repos"]])
    issue = repo.ref(number := repo.open_issue())
    seat.adopt(issue)
    change = repo.open_pull(f"Closes #{number}")
    until(lambda: seat.run("poll") and "pullRequests" in seat.record(issue), "the link", 90)
    return change, Walk(seat, change, item=issue)


def polled_to(seat, loop, node):
    until(lambda: seat.run("poll") and loop.status()["node"] == node, f"the loop to reach {node}", 90)


def test_an_approval_stands_for_the_commits_that_were_reviewed(seat, gitea):
    """Given a pull request at its gate, when it is approved and then pushed to, both between two polls,
    then the gate stays shut; a new approval opens it, and the next push shuts it again."""
    change, loop = polled_pull(seat, repo := gitea.new_repo())
    loop.put_at("pr-approval")
    repo.review(change, "APPROVED")
    head = repo.commit("more.txt", "more", branch="work")
    until(lambda: repo.call("GET", f"pulls/{change}")["head"]["sha"] == head, "Gitea to take up the push", 60)
    until(lambda: seat.run("poll") and loop.status()["trail"][-1]["action"] == "ignored", "the approval", 90)
    assert f"the head is now {head[:12]}" in loop.status()["trail"][-1]["reason"]
    repo.review(change, "APPROVED", "Again.")
    polled_to(seat, loop, "complete")
    repo.commit("yet-more.txt", "more", branch="work")
    polled_to(seat, loop, "pr-approval")


@pytest.mark.parametrize("seat_ahead", [600, -600])
def test_a_poll_tells_an_early_approval_from_a_timely_one_on_a_wrong_clock(seat, github, seat_ahead):
    """Given a seat whose clock is ten minutes off, when a poll brings an approval from before the gate was reached,
    then it does not count; and when it brings one from after, then it does."""
    github.offset = -seat_ahead
    change, loop = polled_pull(seat, repo := github.new_repo())
    repo.review(change, "APPROVED", "Early.")
    github.offset += 30
    loop.put_at("pr-approval")
    until(lambda: seat.run("poll") and loop.status()["trail"][-1]["action"] != "forced", "the approval", 90)
    assert loop.status()["node"] == "pr-approval"
    repo.review(change, "APPROVED", "In time.")
    polled_to(seat, loop, "complete")
