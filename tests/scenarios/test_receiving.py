import json
import resource
import socket
from urllib.parse import urlencode

from tests.support.payloads import comment, ref
from tests.support.seat import signed
from tests.support.waiting import until

ISSUE = ref(15)


def post(seat, body, headers=None, route="/webhooks/github"):
    return seat.http.post(seat.url + route, content=body, headers=headers or signed("issue_comment", body))


def raw_answer(seat, head, pieces=()):
    headers = "".join(f"{name}: {value}\r\n" for name, value in signed("issue_comment", b"").items())
    with socket.create_connection(("127.0.0.1", seat.port), timeout=30) as connection:
        connection.sendall(f"POST /webhooks/github HTTP/1.1\r\nHost: x\r\n{headers}{head}\r\n\r\n".encode())
        for piece in pieces:
            connection.sendall(piece)
        return connection.recv(4096).decode()


def test_bad_deliveries_are_refused_with_their_cause(seat):
    """Given a running router, when deliveries are bad in each way,
    then each gets its status and cause, none is stored, and the next good one arrives."""
    seat.configure(forges={"open": {"kind": "github"}})
    seat.serve().adopt(ISSUE)
    good = json.dumps(comment("bad")[1]).encode()
    for answer, status, cause in [
        (post(seat, good, signed("issue_comment", good, "wrong")), 401, "signature"),
        (post(seat, good, {"x-github-event": "issue_comment"}), 401, "signature"),
        (post(seat, good, signed("issue_comment", good, ""), "/webhooks/open"), 401, "secret"),
        (post(seat, b"not json"), 400, "json"),
        (post(seat, b'{"action": "created", "issue": 7}'), 400, "issue"),
        (post(seat, b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"), 400, "nest"),
        (post(seat, good, route="/webhooks/other"), 404, "no forge"),
    ]:
        assert (answer.status_code, cause in answer.text.lower()) == (status, True), answer.text
    assert raw_answer(seat, f"Content-Length: {(25 << 20) + 1}").startswith("HTTP/1.1 413")
    chunks = [b"100000\r\n" + b" " * (1 << 20) + b"\r\n"] * 25 + [b"1\r\n \r\n"]
    assert raw_answer(seat, "Transfer-Encoding: chunked", chunks).startswith("HTTP/1.1 413")
    assert seat.http.get(seat.url + "/").status_code == 404

    seat.send(comment("good"))
    seat.hears(ISSUE, "> good")
    assert len(seat.json("events", "list")) == 1
    assert "s3cret" not in seat.log


def test_a_form_encoded_hook_and_null_fields(seat):
    """Given a hook left at the forge's form-encoded default, when it sends comments, one with null fields,
    then they are handled as JSON ones are."""
    seat.serve().adopt(ISSUE)
    empty = comment("x")[1]
    empty["comment"].update(body=None, user=None)
    empty["issue"].update(body=None, user=None)
    for payload in (empty, comment("a + b = 100% é")[1]):
        body = urlencode({"payload": json.dumps(payload)}).encode()
        form = {"content-type": "application/x-www-form-urlencoded"}
        assert post(seat, body, signed("issue_comment", body) | form).status_code == 202
    seat.hears(ISSUE, "> a + b = 100% é")


def test_a_disk_that_takes_no_more_gives_503(seat):
    """Given a router that can no longer write, when a comment comes,
    then it answers 503 and is unhealthy; and with room again, the redelivery arrives once."""
    seat.serve().adopt(ISSUE)
    hook = comment("no room")
    resource.prlimit(seat.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert "could not be stored" in seat.post(hook, status=503)["error"]
    assert seat.http.get(seat.url + "/healthz").status_code == 503
    resource.prlimit(seat.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert seat.http.get(seat.url + "/healthz").status_code == 200
    seat.send(hook)
    seat.hears(ISSUE, "> no room")
    assert seat.heard(ISSUE) == ["no room"]


def test_sigterm_finishes_the_prompt_in_flight(seat):
    """Given a prompt that is pasted and waits for its Enter, when SIGTERM comes,
    then it is submitted, logged with its key, and the router exits 0."""
    seat.configure(harnesses={"mine": seat.config["harnesses"]["mine"] | {"settle": 2}})
    pane = seat.serve().adopt(ISSUE)
    key = seat.send(comment("in flight"))
    until(lambda: "in flight" in seat.tmux.run("capture-pane", "-p", "-t", pane))
    assert seat.stop() == 0
    seat.hears(ISSUE, "> in flight")
    assert f"delivery of {key} to {ISSUE} delivered" in seat.log


def test_serve_says_why_it_cannot_start(seat):
    """Given a running router, when another starts on its home, or with a misspelt key,
    then each stops with one line that names the cause."""
    seat.serve()
    assert "another `router serve`" in seat.run("serve", status=1).stderr
    seat.configure(routing={"sesion_per_pr": False})
    assert "routing.sesion_per_pr; the nearest is routing.session_per_pr" in seat.run("serve", status=2).stderr
