import signal

import pytest

from tests.support.payloads import comment, ref
from tests.support.waiting import until

ISSUE = ref(15)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda file: file.unlink(), "is gone"),
        (lambda file: file.write_text(""), "names no forge"),
        (lambda file: file.write_text(file.read_text().replace('"secret"', '"secrt"')), "secrt"),
        (lambda file: file.write_text(file.read_text().replace("secret_file", "secret_env")), "would have no secret"),
    ],
    ids=["no file", "an empty file", "no such secret file", "no such variable"],
)
def test_a_config_that_would_refuse_every_webhook_is_not_taken_up(seat, slip, cause):
    """Given a running router, when its config loses its forges or their secret and it gets a SIGHUP,
    then it says why it keeps the old one, and the next webhook is accepted."""
    seat.serve()
    slip(seat.home / "config.toml")
    seat.process.send_signal(signal.SIGHUP)
    until(lambda: "config" in seat.log)
    assert "keeping the old config" in seat.log and cause in seat.log
    seat.post(comment("still heard"))


def test_a_reload_does_not_undo_a_stop(seat):
    """Given a router that is finishing a prompt after SIGTERM, when SIGHUPs come meanwhile, then it still exits."""
    seat.configure(harnesses={"mine": seat.config["harnesses"]["mine"] | {"settle": 1.5}})
    pane = seat.serve().adopt(ISSUE)
    seat.send(comment("in flight"))
    until(lambda: "in flight" in seat.tmux.run("capture-pane", "-p", "-t", pane))
    seat.process.send_signal(signal.SIGTERM)
    until(lambda: seat.process.send_signal(signal.SIGHUP) or "stopped" in seat.log, "it to stop")
    seat.hears(ISSUE, "> in flight")
