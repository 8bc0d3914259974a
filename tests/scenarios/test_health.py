import sqlite3
from contextlib import closing

from router.events import Event
from router.storage import Inbox
from tests.support.payloads import comment


def test_health_fails_while_a_partly_damaged_inbox_refuses_webhooks(seat):
    """Given an inbox in which only the page of the events is damaged, when a webhook gets 503,
    then /healthz fails too, and doctor says what to do."""
    file = seat.home / "inbox.sqlite3"
    Inbox(file).db.close()
    with closing(sqlite3.connect(file)) as db:
        query = "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'events'"
        page, size = db.execute(query).fetchone()
    with file.open("r+b") as opened:
        opened.seek((page - 1) * size)
        opened.write(b"\xaa" * size)
    seat.serve().post(comment("hello"), 503)
    assert seat.http.get(f"{seat.url}/healthz").status_code == 503
    assert "move inbox.sqlite3*" in seat.run("doctor", status=1).stdout


def test_what_waits_for_nats_counts_in_the_queue(tmp_path):
    """Given an event that is stored until NATS has it, when the queue is measured, then it counts until it has gone."""
    with closing((inbox := Inbox(tmp_path / "inbox.sqlite3")).db):
        inbox.event_log.send_out(seq := inbox.event_log.add(Event(key="a", kind="comment")))
        assert inbox.event_log.unrouted() == (1, inbox.event_log.get("a").received_at)
        inbox.event_log.settle(seq, "relayed", None)
        assert inbox.event_log.unrouted() == (0, None)
