import json
import select
from contextlib import closing
from http.client import HTTPConnection

from tests.support.payloads import comment
from tests.support.seat import signed

USUAL_IDLE_LIMIT = 5  # seconds, in uvicorn


def status_of(forge, text):
    body = json.dumps(comment(text)[1]).encode()
    forge.request("POST", "/webhooks/github", body, signed("issue_comment", body))
    with forge.getresponse() as answer:
        answer.read()
        return answer.status


def test_hanging_up_on_an_idle_connection_is_left_to_the_forge(seat):
    """Given a forge that keeps its connection, when that has been idle for a while,
    then the router has not closed it, which could cross with the next webhook and lose that."""
    with closing(HTTPConnection("127.0.0.1", seat.serve().port, timeout=60)) as forge:
        assert status_of(forge, "first") == 202
        assert select.select([forge.sock], [], [], USUAL_IDLE_LIMIT + 1)[0] == []
        assert status_of(forge, "second") == 202
