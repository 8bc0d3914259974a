from contextlib import closing

from registry import Ref
from router.events import Event
from router.storage import Inbox, stats

ONE, TWO = Ref.parse("local:one"), Ref.parse("local:two")


def test_spans_count_each_event_once_in_its_own_period(tmp_path):
    inbox = Inbox(tmp_path / "inbox")
    with closing(inbox.db) as db:
        assert stats.spans(db, 100, 10, 1) == [(100, 0, 0, 0)]
        for at in (5, 99, 100, 109, 125, 126):
            db.execute(
                "UPDATE events SET received_at = ? WHERE seq = ?",
                at,
                inbox.event_log.add(Event(key=f"{at}", kind="message")),
            )
        db.execute("DELETE FROM events WHERE key = '99'")
        for seq, conversation in ((3, ONE), (3, TWO), (5, ONE)):
            inbox.deliveries.add(seq, ONE, conversation)
        db.execute("UPDATE deliveries SET state = 'delivered', finished_at = 130 + id WHERE event = 3")
        db.execute("UPDATE events SET state = 'done' WHERE key != '126'")

        assert stats.spans(db, 100, 10, 3) == [(100, 2, 1, 32), (110, 0, 0, 0), (120, 2, 0, 0)]
        assert stats.stuck(db, 10) == ["126", "125"]
