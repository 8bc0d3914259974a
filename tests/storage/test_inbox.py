import sqlite3
import time
from contextlib import closing

import pytest

from registry import Ref
from router.errors import StorageError
from router.events import Event
from router.storage import Inbox, KVTable, database, deliveries

ISSUE, PULL = Ref.parse("github:octo/repo#15"), Ref.parse("github:octo/repo#16")


@pytest.fixture
def inbox(tmp_path):
    inbox = Inbox(tmp_path / "inbox.sqlite3")
    yield inbox
    inbox.db.close()


def event(key):
    return Event(key=key, kind="comment", ref=ISSUE, text=key)


def queue(inbox, key, conversation=ISSUE):
    seq = inbox.event_log.add(event(key))
    inbox.event_log.settle(seq, "done", None)
    inbox.deliveries.add(seq, ISSUE, conversation)
    return inbox.deliveries.of_event(seq)


def test_a_key_is_accepted_once_and_commits_are_durable(inbox):
    assert inbox.db.execute("PRAGMA synchronous") == [(2,)]
    assert inbox.accept([event("a"), event("a"), event("b")]) == [True, False, True]
    assert [entry.event for entry in inbox.event_log.new(10)] == [event("a"), event("b")]
    with inbox.db.transaction(durable=False):
        pass
    assert inbox.db.execute("PRAGMA synchronous") + inbox.db.execute("PRAGMA journal_mode") == [(2,), ("wal",)]


def test_a_cursor_and_its_events_are_stored_together_or_not_at_all(inbox):
    cursors = KVTable(inbox.db, "cursors", int)
    with pytest.raises(KeyError), inbox.db.transaction():
        inbox.accept([event("a")])
        cursors.put("repo", 1)
        raise KeyError
    assert (inbox.event_log.new(10), cursors.get("repo")) == ([], None)


def test_pruning_keeps_the_unfinished_and_never_lets_an_event_in_again(inbox):
    inbox.deliveries.finish(queue(inbox, "delivered"))
    inbox.deliveries.mark_dead(queue(inbox, "dead"), "why")
    queue(inbox, "pending")
    inbox.accept([event("new")])
    inbox.event_log.prune(time.time() - 60)
    assert inbox.event_log.get("delivered")
    inbox.event_log.prune(time.time() + 60)
    assert [entry.key for entry in inbox.event_log.latest(10)] == ["new", "pending", "dead"]
    assert inbox.accept([event("delivered")]) == [False]


def test_past_the_backlog_cap_a_delivery_is_dead_and_can_be_retried(inbox, monkeypatch):
    monkeypatch.setattr(deliveries, "BACKLOG_CAP", 2)
    states = [(each.state, each.reason) for key in "abc" for each in queue(inbox, key)]
    assert states == [("pending", None), ("pending", None), ("dead", "the backlog is full at 2")]
    assert inbox.deliveries.retry_dead() == 1
    assert [each.event.key for each in inbox.deliveries.pending(ISSUE, 10)] == ["a", "b", "c"]


def test_a_prompt_in_flight_comes_before_an_older_delivery_that_was_retried(inbox):
    inbox.deliveries.mark_dead(queue(inbox, "old"), "why")
    inbox.deliveries.begin(queue(inbox, "flying"), "id", "run")
    inbox.deliveries.retry_dead()
    assert [each.event.key for each in inbox.deliveries.pending(ISSUE, 10)] == ["flying"]


def test_falling_back_does_not_tell_the_work_item_twice(inbox):
    (to_pull,) = queue(inbox, "a", PULL)
    inbox.deliveries.add(inbox.event_log.get("a").seq, ISSUE, ISSUE)
    inbox.deliveries.redirect([to_pull, *queue(inbox, "b", PULL)])
    assert list(inbox.deliveries.waiting()) == [ISSUE]
    assert [each.event.key for each in inbox.deliveries.pending(ISSUE, 10)] == ["a", "b"]


def test_a_later_step_migrates_what_was_stored(inbox, monkeypatch):
    inbox.accept([event("a")])
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "ALTER TABLE events ADD more TEXT"])
    with closing(database.Database(inbox.db.path)) as later:
        assert later.execute("SELECT key, more FROM events") == [("a", None)]


def test_a_newer_or_damaged_inbox_is_refused_and_kept(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer")) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="newer router"):
        Inbox(tmp_path / "newer")
    (tmp_path / "damaged").write_bytes(b"junk" * 2000)
    with pytest.raises(StorageError, match="not a database"):
        Inbox(tmp_path / "damaged")
    assert (tmp_path / "damaged").read_bytes() == b"junk" * 2000
