import json
import re
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.payloads import comment, ref
from tests.support.ports import free_port
from tests.support.seat import signed
from tests.support.waiting import until

ISSUE = ref(15)
MIB = 1 << 20


def test_metrics_count_what_happened_on_their_own_listener(seat):
    """Given a metrics listener, when events are delivered, repeated, ignored, refused and left waiting,
    then each shows there, the alert rules name only real metrics, and the public listener shows none."""
    port = free_port()
    seat.configure(metrics={"listen": f"127.0.0.1:{port}"})
    seat.serve().adopt(ISSUE)
    hook = comment("hi")
    seat.send(hook, hook, comment("who", by="eve"))
    until(lambda: "delivered" in seat.log)
    seat.http.post(f"{seat.url}/webhooks/github", content=b"{}", headers=signed("ping", b"other"))
    seat.run("sessions", "pause", ISSUE)
    seat.send(comment("later"))

    page = seat.http.get(f"http://127.0.0.1:{port}/metrics").text
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    values = {
        " ".join([sample.name.removeprefix("router_"), *sample.labels.values()]): sample.value for sample in samples
    }
    expected = {"events_total accepted": 3, "events_total duplicate": 1, "events_total ignored": 1}
    expected |= {"events_total routed": 2, "refusals_total bad_signature": 1, "queue_depth pending": 1}
    expected |= {"deliveries_total delivered": 1, "delivery_latency_seconds_count": 1, "dispatcher_stuck": 0}
    assert {name: values[name] for name in expected} == expected
    assert values["queue_oldest_age_seconds"] > 0
    alerts = (Path(__file__).parents[2] / "ops/alerts.yml").read_text()
    assert all(f"# TYPE {name} " in page for name in re.findall(r"router_\w+", alerts))
    assert seat.http.get(f"{seat.url}/metrics").status_code == 404


def test_sighup_takes_a_good_config_and_keeps_the_old_over_a_bad_one(seat):
    """Given a router that logs JSON, when the config gains a login and then a mistake, with a SIGHUP after each,
    then the login is heard from the first on, and every log line is JSON."""
    seat.configure(log={"format": "json"})
    seat.serve().adopt(ISSUE)
    seat.send(comment("before", by="eve"))
    for routing, sign in (({"allow": ["eve"]}, "reloaded"), ({"allow": [], "alow": 1}, "routing.alow")):
        seat.configure(routing=routing)
        seat.process.send_signal(signal.SIGHUP)
        until(lambda sign=sign: sign in seat.log)
    key = seat.send(comment("after", by="eve"))
    seat.hears(ISSUE, "> after")
    assert (seat.heard(ISSUE), seat.stop()) == (["after"], 0)
    assert key in [json.loads(line).get("key") for line in seat.log.splitlines()]


def test_a_secret_is_rotated_with_no_refusal(seat):
    """Given a running router, when its secret file holds the old and the new secret, and then only the new,
    then both work in between, and the old stops working after."""

    def status(secret):
        return seat.http.post(f"{seat.url}/webhooks/github", content=b"{}", headers=signed("ping", b"{}", secret))

    seat.serve()
    (seat.home / "secret").write_text("\ufeffnew\r\ns3cret \r\n")
    assert [status(secret).status_code for secret in ("s3cret", "new")] == [202, 202]
    (seat.home / "secret").write_text("new\n")
    assert [status(secret).status_code for secret in ("s3cret", "new")] == [401, 202]


def test_what_was_pruned_is_not_told_again(seat):
    """Given a delivered comment older than the retention, when it is pruned and sent again, then it is a duplicate."""
    seat.serve().adopt(ISSUE)
    hook = comment("once")
    key = seat.send(hook)
    until(lambda: "delivered" in seat.log)
    seat.stop()
    seat.configure(retention={"days": 0})
    seat.serve()
    until(lambda: seat.json("events", "list") == [])
    assert seat.post(hook)["duplicate"]
    assert "pruned" in seat.run("explain", key, status=1).stderr


def test_a_crowd_of_bad_requests_does_not_keep_out_a_good_one(seat):
    """Given 700 half-sent requests, endless headers, and 30 bodies of 20 MiB that never finish,
    when a good delivery comes, then it arrives, and the router has held a fraction of what it was sent."""
    seat.serve().adopt(ISSUE)
    head = "POST /webhooks/github HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in signed("ping", b"").items())
    large = f"{head}Content-Length: {24 * MIB}\r\n\r\n".encode() + b" " * 20 * MIB
    with ExitStack() as stack:
        for request in [head.encode()] * 700 + [f"{head}X: ".encode() + b"x" * MIB] + [large] * 30:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", seat.port), timeout=60))
            with suppress(ConnectionError):
                connection.sendall(request)
        seat.send(comment("through"))
        assert len(list(Path(f"/proc/{seat.process.pid}/fd").iterdir())) < 600
    seat.hears(ISSUE, "> through")
    assert all(cause in seat.log for cause in ("too many connections", "headers are larger", "too many large bodies"))
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{seat.process.pid}/status").read_text())
    assert int(peak[1]) < 300 << 10
