"""Look-ups on a forge that is slow, or does not answer."""

import signal
import threading
import time

from tests.support import payloads
from tests.support.forges import connect
from tests.support.waiting import until


def test_a_bot_on_many_unowned_pull_requests_costs_no_request_and_delays_nobody(seat, github):
    """Given a token, and an API that takes 0.3 seconds to answer,
    when a bot comments on 250 pull requests that nobody owns, and then a person on an owned issue,
    then the person is heard, the forge was asked nothing, and the health check passes."""
    repo = github.new_repo()
    connect(seat, repo)
    seat.adopt(ref := repo.ref(repo.open_issue()))
    github.fail("", lambda _request: time.sleep(0.3), times=1000)
    seat.serve()
    for number in range(100, 350):
        seat.post(payloads.pull_comment("Coverage: 80%", number, by="coverage-bot", repo=repo.name))
    seat.post(payloads.comment("a real comment", 1, repo=repo.name))
    seat.hears(ref, "a real comment")
    assert github.requests == []
    assert seat.http.get(f"{seat.url}/healthz").status_code == 200


def test_a_look_up_that_a_crash_cut_short_is_made_again_by_a_poll(seat, github):
    """Given a comment on a pull request, whose link only a look-up can show,
    when `serve` is killed during that look-up, and `router poll` runs with nothing to poll,
    then the poll waits for the look-up, and the comment is heard once."""
    repo = github.new_repo()
    connect(seat, repo, routing={"allow": ["octo", "rev"], "session_per_pr": False})
    seat.configure(repos=[])
    seat.adopt(ref := repo.ref(repo.open_issue()))
    pull, over = repo.open_pull(branch="issue-1-mend"), threading.Event()
    github.fail("", lambda _request: over.wait(30) and None)
    seat.serve().post(payloads.pull_comment("hello", pull, repo=repo.name))
    until(lambda: github.requests, "the look-up")
    seat.stop(signal.SIGKILL)
    over.set()
    github.fail("", lambda _request: time.sleep(1))  # longer than all else that the poll has to do
    seat.run("poll")
    seat.hears(ref, "hello")
    assert seat.heard(ref) == ["hello"]
