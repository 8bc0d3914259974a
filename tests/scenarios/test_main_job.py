import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.payloads import comment, pull, pull_comment, ref
from tests.support.waiting import until

ISSUE, PULL = ref(15), ref(16)


@pytest.mark.smoke
def test_a_pull_request_is_heard_after_its_linkage_is_gone(seat):
    """Given a registered issue, and a pull request that said "Closes #15" and has its own conversation,
    when the linkage is edited away and a broken entry is put beside the endpoint,
    then its comments still land in that conversation, and no record is made for it."""
    seat.serve().adopt(ISSUE)
    seat.send(comment("on the issue"))
    seat.hears(ISSUE, "> on the issue")
    seat.send(pull("opened", body="Closes #15"), pull_comment("first", body="Closes #15"))
    assert f"the pull request {PULL}, for the work item {ISSUE}" in seat.hears(PULL, "> first")

    seat.send(pull("edited", body="No link."), pull_comment("second", body="No link."))
    seat.hears(PULL, "> second")
    until(lambda: len(seat.record(ISSUE)["pullRequests"][0]["recentDeliveries"]) == 2)
    record = seat.record(ISSUE)
    record["pullRequests"].insert(0, {"workItem": {"ref": "nonsense"}})
    seat.record_file(ISSUE).write_text(json.dumps(record))
    seat.send(pull_comment("third", body="No link."))
    seat.hears(PULL, "> third")

    assert (seat.heard(ISSUE), seat.heard(PULL)) == (["on the issue"], ["first", "second", "third"])
    (only,) = seat.json("sessions", "list")
    assert [entry["workItem"]["ref"] for entry in only["pullRequests"]] == ["nonsense", PULL]


def test_a_burst_survives_a_kill(seat):
    """Given three panes and a burst of acknowledged comments,
    when the router is killed at once and started again,
    then every comment is in its pane once, in order."""
    for number in (1, 2, 3):
        seat.adopt(ref(number))
    seat.serve()
    for count in range(40):
        for number in (1, 2, 3):
            seat.post(comment(f"{number}-{count}", number))
    seat.stop(signal.SIGKILL)
    seat.serve()
    for number in (1, 2, 3):
        seat.hears(ref(number), f"> {number}-39\n")
        assert seat.heard(ref(number)) == [f"{number}-{count}" for count in range(40)]


def test_twenty_panes_at_once(seat):
    """Given 20 panes, when each is sent 10 comments at the same time, then each gets its own, once, in order."""
    numbers = range(1, 21)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: seat.adopt(ref(number)), numbers))
    seat.serve()
    hooks = {number: [comment(f"{number}-{count}", number) for count in range(10)] for number in numbers}
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda number: [seat.post(hook) for hook in hooks[number]], numbers))
    for number in numbers:
        seat.hears(ref(number), f"> {number}-9\n")
        assert seat.heard(ref(number)) == [f"{number}-{count}" for count in range(10)]


def test_duplicates_are_told_once(seat):
    """Given a comment that was delivered,
    when it comes again under new delivery ids, also after a restart, and another has the same text,
    then each of the two is told once."""
    seat.serve().adopt(ISSUE)
    hook = comment("same")
    assert [seat.post(hook)["duplicate"] for _ in range(2)] == [False, True]
    seat.hears(ISSUE, "> same")
    assert seat.stop() == 0
    assert seat.serve().post(hook)["duplicate"]
    seat.send(comment("same"), comment("last"))
    seat.hears(ISSUE, "> last")
    assert seat.heard(ISSUE) == ["same", "same", "last"]
    assert sum("router:self" in prompt for prompt in seat.prompts(ISSUE)) == 1


def test_a_paused_record_hears_everything_on_resume(seat):
    """Given a paused record with a pull request, when events come and the router restarts,
    then nothing goes out until it is resumed, and then all of it does, in order."""
    seat.serve().adopt(ISSUE)
    seat.run("sessions", "link", ISSUE, PULL)
    seat.run("sessions", "pause", ISSUE)
    seat.waits(seat.send(comment("one"), comment("two"), pull_comment("three")), "paused")
    seat.stop()
    seat.serve()
    assert "2 pending" in seat.run("sessions", "list").stdout
    assert seat.heard(ISSUE) == seat.heard(PULL) == []
    seat.run("sessions", "resume", ISSUE)
    seat.hears(PULL, "> three")
    seat.hears(ISSUE, "> two")
    assert seat.heard(ISSUE) == ["one", "two"]
