import json
import socket
from contextlib import suppress

import pytest

from tests.support.payloads import comment
from tests.support.seat import signed

CHUNKED = {"transfer-encoding": "chunked"}


def head(body, more):
    lines = "".join(f"{name}: {value}\r\n" for name, value in (signed("issue_comment", body) | more).items())
    return f"POST /webhooks/github HTTP/1.1\r\n{lines}\r\n".encode()


def exchange(seat, request):
    """All that the router says until it hangs up."""
    said = b""
    with socket.create_connection(("127.0.0.1", seat.port), timeout=20) as connection:
        with suppress(ConnectionError):
            connection.sendall(request)
        with suppress(ConnectionError):
            while chunk := connection.recv(65536):
                said += chunk
    return said


def test_requests_that_do_not_wait_for_an_answer_are_not_queued(seat):
    """Given a good delivery with 500 more requests on its heels, when they are sent at once,
    then the delivery is answered, and the connection is closed on the rest."""
    body = json.dumps(comment("first")[1]).encode()
    said = exchange(seat.serve(), head(body, {"content-length": len(body)}) + body + b"GET / HTTP/1.1\r\n\r\n" * 500)
    assert (said.split()[1], said.count(b"HTTP/1.1 ")) == (b"202", 1)
    assert "Traceback" not in seat.log


@pytest.mark.parametrize(
    "request_bytes",
    [
        head(b"x", {f"x-{n}": "y" for n in range(1000)} | {"content-length": 1}),
        head(b"x", CHUNKED) + b"1\r\nx\r\n0\r\n" + b"x: y\r\n" * 1000,
        head(b"x", CHUNKED) + b"1\r\nx\r\n0\r\nx: " + b"y" * (1 << 20),
    ],
    ids=["many headers", "many trailers", "an endless trailer"],
)
def test_headers_are_limited_in_number_and_after_the_body_too(seat, request_bytes):
    """Given an unfinished request that is nearly all headers, when it is sent, then it is dropped at once."""
    exchange(seat.serve(), request_bytes)
    assert "dropped a request with 431" in seat.log


def test_a_body_in_many_small_chunks_is_accepted(seat):
    """Given a delivery whose chunks' framing alone is over the limit for headers, when it is sent, then it gets 202."""
    body = json.dumps(comment("in pieces")[1]).encode().ljust(100_000)
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
    said = exchange(seat.serve(), head(body, CHUNKED | {"connection": "close"}) + chunks + b"0\r\n\r\n")
    assert said.split()[1] == b"202"


@pytest.mark.parametrize("more", [{f"x-{n}": "y" for n in range(250)}, {"x": "y" * 70_000}], ids=["many", "long"])
def test_a_whole_request_with_too_much_head_is_refused_and_not_stored(seat, more):
    """Given a signed delivery whose headers are over a limit, when it comes in one piece,
    then it gets 431, and is new when it is sent again without them."""
    name, payload = comment("top-heavy")
    body = json.dumps(payload).encode()
    assert exchange(seat.serve(), head(body, more | {"content-length": len(body)}) + body).split()[1] == b"431"
    assert not seat.post((name, payload))["duplicate"]
    assert "Traceback" not in seat.log
