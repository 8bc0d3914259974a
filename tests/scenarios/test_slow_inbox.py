import json
import sqlite3
from contextlib import closing
from http.client import HTTPConnection

from tests.support.payloads import comment
from tests.support.seat import signed


def test_the_listener_goes_on_while_a_webhook_waits_for_the_inbox(seat):
    """Given an inbox that another program keeps locked, when a second webhook waits for it,
    then other requests are answered meanwhile, and it gets its 202 once the lock is free."""
    seat.serve()
    body = json.dumps(comment("patient")[1]).encode()
    with (
        closing(sqlite3.connect(seat.home / "inbox.sqlite3", timeout=60)) as other,
        closing(HTTPConnection("127.0.0.1", seat.port)) as forge,
    ):
        other.execute("BEGIN IMMEDIATE")
        seat.post(comment("refused"), 503)
        forge.request("POST", "/webhooks/github", body, signed("issue_comment", body))
        for _ in range(2):  # the first may overtake it
            seat.post(comment("unheard"), 404, forge="unknown")
        other.rollback()
        assert forge.getresponse().status == 202
