"""A record hears what happened since it was registered, and nothing older."""

import time

import pytest

from registry import Ref
from router.events import Event


@pytest.mark.parametrize("polled_before", [False, True])
def test_old_comments_are_not_replayed(desk, forge, polled_before):
    repo = forge.new_repo()
    number = repo.open_issue()
    desk.connect(repo)
    if polled_before:
        desk.poll()
    for text in ["/router stop", *["old"] * (2 if forge.kind == "gitea" else 99)]:
        repo.comment(number, text)
    desk.next_second()
    ref = desk.register(repo.ref(number))
    repo.comment(number, "new")
    desk.poll()
    desk.poll()
    assert (desk.told(ref), desk.record(ref).live) == (["new"], True)


@pytest.mark.parametrize("polled_before", [False, True])
@pytest.mark.parametrize("seat_ahead", [600, -600])
def test_a_wrong_clock_on_the_seat_loses_and_replays_nothing(desk, stand_in, seat_ahead, polled_before):
    stand_in.offset = -seat_ahead - 5
    repo = stand_in.new_repo()
    number = repo.open_issue()
    desk.connect(repo)
    if polled_before:
        desk.poll()
    repo.comment(number, "old")
    stand_in.offset = -seat_ahead
    if polled_before:
        desk.next_second()
    ref = desk.register(repo.ref(number))
    for text in ("one", "two"):
        repo.comment(number, text)
        desk.poll()
    assert desk.told(ref) == ["one", "two"]
    assert [event.skew for event in desk.events(ref)] == pytest.approx([seat_ahead] * 2, abs=60)


def test_a_seat_clock_that_is_set_right_loses_nothing(desk, github):
    github.offset = -600
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    desk.poll()
    repo.comment(number, "heard")
    github.offset = 0
    desk.poll()
    assert desk.told(ref) == ["heard"]


def test_the_first_poll_reaches_back_to_the_oldest_record(desk, stand_in):
    repo = stand_in.new_repo()
    for day, text in ((9, "before"), (7, "since")):
        stand_in.offset = -day * 86400
        number = 1 if day == 7 else repo.open_issue()
        repo.comment(number, text)
    stand_in.offset = -8 * 86400
    ref = desk.connect(repo).register(repo.ref(number))
    with desk.app.store.edit(Ref.parse(ref)) as record:
        record.data["createdAt"] = stand_in.now()
    stand_in.offset = 0
    desk.poll()
    assert desk.told(ref) == ["since"]


def test_a_record_made_while_the_clock_was_ahead_hears_from_now_on(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    with desk.app.store.edit(Ref.parse(ref)) as record:
        record.data["createdAt"] = "2100-01-01T00:00:00Z"
    desk.poll()
    repo.comment(number, "heard")
    desk.next_second()
    desk.poll()
    assert desk.told(ref) == ["heard"]


def test_the_first_poll_starts_no_agent_and_the_second_does(desk, forge):
    repo = forge.new_repo()
    old = repo.open_issue()
    repo.label(old, "agent")
    repo.comment(old, "/router start")
    desk.connect(repo, routing={"spawn": "always"}).poll()
    new = repo.open_issue()
    desk.poll()
    assert [str(record.ref) for record in desk.app.store.scan().records] == [repo.ref(new)]


def test_the_first_poll_restarts_no_agent_that_was_stopped(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo, routing={"spawn": "labeled"}).register(repo.ref(number := repo.open_issue()))
    repo.label(number, "agent")
    with desk.app.store.edit(Ref.parse(ref)) as record:
        record.set_status("closed", "stopped by octo")
    desk.poll()
    assert (desk.told(ref), desk.record(ref).live) == ([], False)


def test_a_pull_request_older_than_the_first_poll_is_linked_and_its_ci_is_watched(desk, stand_in):
    repo = stand_in.new_repo()
    number = repo.open_issue()
    pull = repo.open_pull(f"Closes #{number}")
    repo.comment(pull, "old")
    repo.status(pull, "failure")
    stand_in.offset = 3600
    ref = desk.connect(repo).register(repo.ref(number))
    desk.poll()
    assert (desk.told(ref), len(desk.record(ref).endpoints)) == ([], 1)
    repo.status(pull, "failure")
    desk.poll()
    assert [event.kind for event in desk.events(ref)] == ["ci_failed"]


def test_the_first_poll_tells_of_a_pull_request_that_only_the_forge_links(desk, stand_in):
    stand_in.offset = -5
    repo = stand_in.new_repo()
    number, pull = repo.open_issue(), repo.open_pull()
    repo.closing = {pull: [number]}
    repo.comment(pull, "old")
    stand_in.offset = 0
    ref = desk.connect(repo).register(repo.ref(number))
    repo.comment(pull, "new")
    desk.poll()
    assert desk.told(ref) == ["new"]


def test_a_failure_from_just_before_the_record_is_not_told_by_the_second_poll(desk, stand_in):
    stand_in.offset = -5
    repo = stand_in.new_repo()
    repo.status(pull := repo.open_pull(), "failure")
    stand_in.offset = 0
    ref = desk.connect(repo).register(repo.ref(pull))
    desk.poll()
    desk.poll()
    assert desk.told(ref) == []


def test_what_happens_between_a_poll_and_the_start_that_it_brings_is_heard(desk, stand_in):
    repo = stand_in.new_repo()
    desk.connect(repo, routing={"spawn": "labeled"}).poll()
    repo.label(number := repo.open_issue(), "agent")
    desk.app.poller.poll()
    desk.next_second()
    repo.comment(number, "meanwhile")
    repo.edit(number, state="closed")
    desk.next_second()
    desk.plan()
    desk.poll()
    brief, *later = desk.events(repo.ref(number))
    assert (brief.history, [event.text for event in later]) == ((), ["meanwhile"])
    assert not desk.record(repo.ref(number)).live


def test_a_start_by_hand_on_a_slow_clock_does_not_hear_its_brief_again(desk, github):
    github.offset = 590
    repo = github.new_repo()
    desk.connect(repo).poll()
    ref = Ref.parse(repo.ref(number := repo.open_issue()))
    repo.comment(number, "old")
    github.offset = 600
    desk.next_second()
    desk.app.inbox.accept([Event(key="start/1", kind="start", repo=ref.repo, ref=ref, at=time.time())])
    desk.plan()
    desk.poll()
    (brief,) = desk.events(str(ref))
    assert [one.text for one in brief.history] == ["old"]


def test_a_record_made_by_hand_does_not_hear_from_an_earlier_start(desk, github):
    repo = github.new_repo()
    desk.connect(repo, routing={"spawn": "labeled"}).poll()
    repo.label(number := repo.open_issue(), "agent")
    desk.poll()
    desk.app.store.delete(Ref.parse(ref := repo.ref(number)))
    desk.next_second()
    repo.comment(number, "/router stop")
    desk.next_second()
    with desk.app.store.edit(Ref.parse(desk.register(ref))) as record:
        record.bind("by-hand", None)
    desk.poll()
    assert desk.record(ref).live


def test_an_issue_opened_during_the_first_poll_is_new_to_the_second(desk, github):
    repo = github.new_repo()
    github.fail("issues/events", lambda _request: repo.open_issue() and None)
    desk.connect(repo, routing={"spawn": "always"}).poll()
    desk.poll()
    assert desk.record(repo.ref(1))


def test_a_link_by_hand_replays_nothing(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(repo.open_issue()))
    pull = repo.open_pull()
    desk.poll()
    repo.comment(pull, "old")
    desk.next_second()
    desk.app.store.link_pull_request(Ref.parse(ref), Ref.parse(repo.ref(pull)))
    repo.comment(pull, "new")
    desk.poll()
    assert desk.told(ref) == ["new"]


def test_an_endpoint_ends_though_its_merge_came_before_the_link(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(repo.open_issue()))
    pull = repo.open_pull()
    desk.poll()
    repo.merge(pull)
    desk.next_second()
    desk.app.store.link_pull_request(Ref.parse(ref), Ref.parse(repo.ref(pull)))
    desk.poll()
    assert not desk.record(ref).endpoints[0].live


def test_events_for_a_broken_record_wait_for_its_repair(desk, github):
    repo = github.new_repo()
    ref = desk.connect(repo).register(repo.ref(number := repo.open_issue()))
    file = desk.files.record_file(ref)
    sound = file.read_text()
    file.write_text(sound[:-20])
    repo.comment(number, "kept")
    desk.poll()
    file.write_text(sound)
    desk.plan()
    assert desk.told(ref) == ["kept"]
