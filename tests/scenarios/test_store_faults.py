"""Faults of the state folder, the inbox and the process's limits: none is silent, and none loses what got a 202."""

import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from router.storage import Inbox
from tests.support.payloads import comment, ref
from tests.support.ports import free_port
from tests.support.seat import ROUTER, signed
from tests.support.waiting import until

ISSUE = ref(15)


def health(seat):
    answer = seat.http.get(f"{seat.url}/healthz")
    assert answer.status_code == (503 if "error" in answer.json() else 200)
    return answer.json().get("error", "ok")


def faults(seat):
    """Doctor's faults with their fixes, but for those about the modes of the test's own files."""
    found = json.loads(seat.run("doctor", "--format", "json", status=None).stdout)
    return "\n".join(f"{f['message']} -> {f['fix']}" for f in found if f["level"] == "fault" and f["check"] != "modes")


def empty_inbox(file):
    Inbox(other := file.with_name("other")).db.close()
    return other


LOSSES = {
    "removed": lambda file: file.unlink(),
    "removed with its log": lambda file: [each.unlink(missing_ok=True) for each in file.parent.glob("*.sqlite3*")],
    "its log removed": lambda file: file.with_name(f"{file.name}-wal").unlink(),
    "its index removed": lambda file: file.with_name(f"{file.name}-shm").unlink(),
    "replaced": lambda file: empty_inbox(file).replace(file),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_inbox_that_is_taken_away_gives_503_and_loses_nothing(seat, loss):
    """Given a comment that was heard and one that waits, when the inbox is taken away under `serve`,
    then webhooks get 503 and doctor says why, and after a restart each comment has been heard once."""
    seat.serve().adopt(ISSUE)
    seat.send(told := comment("told"))
    until(lambda: "delivered" in seat.log)
    seat.run("sessions", "pause", ISSUE)
    seat.send(comment("waiting"))
    LOSSES[loss](seat.home / "inbox.sqlite3")
    assert "while the router had it open" in health(seat)
    seat.post(comment("refused"), 503)
    assert "the inbox was removed or replaced" in faults(seat)
    assert seat.stop() == 0
    seat.serve().run("sessions", "resume", ISSUE)
    seat.hears(ISSUE, "waiting")
    assert seat.post(told)["duplicate"]
    assert (seat.heard(ISSUE), health(seat), faults(seat)) == (["told", "waiting"], "ok", "")
    assert "Traceback" not in seat.log


@pytest.mark.parametrize("take_away", [shutil.rmtree, lambda home: home.rename(f"{home}.old")], ids=["rm", "mv"])
def test_a_state_folder_that_is_taken_away_gives_503_and_keeps_its_events(seat, take_away):
    """Given an event, and a dispatcher that does not look, when the state folder goes and a command makes a new inbox,
    then the very next webhook gets 503, doctor says why, and the event is there after a kill and a restart."""
    seat.env["HOOK_SECRET"] = (seat.home / "secret").read_text().strip()
    seat.configure(forges={"github": {"kind": "github", "secret_env": "HOOK_SECRET"}})
    seat.serve(after="from router.dispatch.scheduler import Dispatcher as D; D.run = lambda d: d._stopping.wait()")
    (key,) = seat.post(comment("kept"))["events"]
    take_away(seat.home)
    assert seat.json("events", "list") == []
    assert "inbox.sqlite3 was replaced" in seat.post(comment("refused"), 503)["error"]
    assert "the inbox was removed or replaced" in faults(seat)
    seat.stop(signal.SIGKILL)
    seat.configure()
    assert seat.serve().event(key)["key"] == key


def test_an_idle_serve_saves_a_removed_inbox_unasked(seat):
    """Given an event, when the inbox is removed and no request comes, then it is saved, and outlives a kill."""
    key = seat.serve().send(comment("kept"))
    (seat.home / "inbox.sqlite3").unlink()
    until(lambda: "cannot dispatch" in seat.log)
    seat.stop(signal.SIGKILL)
    assert seat.serve().event(key)["key"] == key


def test_the_file_that_replaces_the_inbox_is_not_mixed_with_the_old_log(seat):
    """Given an event, when an empty inbox is moved into place, then that one is still empty for the next command."""
    seat.serve().send(comment("kept"))
    LOSSES["replaced"](seat.home / "inbox.sqlite3")
    assert "was replaced" in health(seat)
    assert seat.json("events", "list") == []


def test_a_smaller_copy_over_the_inbox_is_noticed_and_a_vacuum_is_not(seat):
    """Given a running router, when its inbox is vacuumed, then it goes on;
    and when a smaller one is copied over it, then webhooks get 503."""
    file = seat.home / "inbox.sqlite3"
    seat.serve()
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as other:
        other.executescript("INSERT INTO shelves VALUES ('x', '', zeroblob(500000)); PRAGMA wal_checkpoint(FULL)")
        seat.post(comment("before"))
        size = file.stat().st_size
        other.executescript("DELETE FROM shelves WHERE shelf = 'x'; VACUUM; PRAGMA wal_checkpoint(FULL)")
    assert file.stat().st_size < size
    seat.post(comment("after"))
    shutil.copyfile(empty_inbox(file), file)
    assert "was replaced" in seat.post(comment("refused"), 503)["error"]


def test_a_limit_on_file_size_fails_health_before_any_webhook(seat):
    """Given a router whose files may not grow, when nothing has been refused yet,
    then /healthz and doctor fail, and all is well again once the limit is lifted."""
    pid = seat.serve().process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (8192, usual[1]))
    until(lambda: "events cannot be stored" in health(seat))
    assert "events cannot be stored" in faults(seat)
    seat.post(comment("refused"), 503)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    assert health(seat) == "ok"
    seat.post(comment("kept"))


def test_doctor_names_a_full_disk(seat):
    """Given a state folder on a small disk of its own, when that is full, then doctor says so."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = 'mount -t tmpfs -o size=2m none "$ROUTER_HOME"'
    if not shutil.which("unshare") or subprocess.run([*private, mount], env=seat.env).returncode:
        pytest.skip("this machine does not let a test mount a disk of its own")
    script = f'{mount}; "$@" events list; cat /dev/zero > "$ROUTER_HOME/filler" || "$@" doctor'
    done = subprocess.run([*private, script, "sh", *ROUTER], env=seat.env, capture_output=True, text=True)
    assert f"the disk of {seat.home} is full" in done.stdout and "Traceback" not in done.stderr


def test_a_suspended_command_that_holds_the_dispatch_lock_is_named(seat):
    """Given a poll that is suspended while it dispatches, when `serve` starts and a comment comes,
    then doctor names the process and /healthz fails at once; and when it goes on, the comment arrives."""
    seat.adopt(ISSUE)
    suspend = (
        "import os, signal; from router.dispatch.scheduler import Dispatcher; from router.storage import Inbox;"
        " Inbox.has_work = lambda _: True;"
        " Dispatcher._work_until = lambda *_, **__: os.kill(os.getpid(), signal.SIGSTOP); import router.__main__"
    )
    with subprocess.Popen([sys.executable, "-c", suspend, "poll"], env=seat.env) as poll:
        try:
            os.waitpid(poll.pid, os.WUNTRACED)
            assert f"process {poll.pid} is suspended and holds the dispatch lock" in faults(seat)
            seat.serve(after="from router.dispatch import scheduler; scheduler.STUCK_AFTER = 1e6").post(comment("one"))
            until(lambda: health(seat) == "the dispatcher is stuck")
            poll.send_signal(signal.SIGCONT)
            seat.hears(ISSUE, "one")
        finally:
            poll.kill()
    assert health(seat) == "ok"


def test_doctor_names_a_config_that_was_edited_but_not_reloaded(seat):
    """Given a running router, when a setting changes, then doctor says to reload it, or to restart it for a listener;
    and a new comment in the file is no change."""
    seat.serve().configure(routing={"allow": ["someone"]})
    assert f"has not reloaded it -> reload it with `kill -HUP {seat.process.pid}`" in faults(seat)
    seat.process.send_signal(signal.SIGHUP)
    until(lambda: "reloaded the config" in seat.log)
    with (seat.home / "config.toml").open("a") as file:
        file.write("# a remark\n")
    assert faults(seat) == ""
    seat.configure(server={"listen": f"127.0.0.1:{free_port()}"})
    seat.process.send_signal(signal.SIGHUP)
    until(lambda: seat.log.count("reloaded the config") == 2)
    assert "has not reloaded it -> restart it" in faults(seat)


@pytest.mark.parametrize(
    ("command", "words"), [("serve", "is read-only"), ("poll", "Permission denied"), ("doctor", "is read-only")]
)
def test_a_read_only_state_folder_is_one_clear_line(seat, command, words):
    """Given a state folder that cannot be written, when a command needs to, then one line says so."""
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    seat.home.chmod(0o500)
    done = subprocess.run([*as_a_user, *ROUTER, command], env=seat.env, capture_output=True, text=True, timeout=60)
    seat.home.chmod(0o700)
    (line,) = [line for line in done.stdout.splitlines() if words in line] or done.stderr.splitlines()
    assert done.returncode == 1 and words in line and str(seat.home) in line


def test_the_listeners_go_on_while_another_program_holds_the_inboxs_lock(seat):
    """Given a locked inbox, when a webhook waits for it and the config is reloaded,
    then /healthz fails, metrics and other requests are answered, and it gets its 202 once the lock is free."""
    seat.configure(metrics={"listen": (metrics := f"127.0.0.1:{free_port()}")})
    seat.serve(after="from router.storage import database; database.BUSY_TIMEOUT = 1e6")
    body = json.dumps(comment("patient")[1]).encode()
    with (
        closing(sqlite3.connect(seat.home / "inbox.sqlite3", timeout=60)) as other,
        closing(HTTPConnection("127.0.0.1", seat.port)) as forge,
    ):
        other.execute("BEGIN IMMEDIATE")
        forge.request("POST", "/webhooks/github", body, signed("issue_comment", body))
        assert "locked" in health(seat)
        assert "router_queue_depth" in seat.http.get(f"http://{metrics}/metrics").text
        seat.process.send_signal(signal.SIGHUP)
        seat.post(comment("unheard"), 404, forge="unknown")
        other.rollback()
        assert forge.getresponse().status == 202
    assert health(seat) == "ok"


def test_a_lock_that_lasts_gives_503_and_doctor_names_it(seat):
    """Given a locked inbox, when that outlasts the timeout, then a webhook gets 503, and doctor says why."""
    short_timeout = "from router.storage import database; database.BUSY_TIMEOUT = 0.2"
    seat.serve(after=short_timeout)
    with closing(sqlite3.connect(seat.home / "inbox.sqlite3", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        seat.post(comment("refused"), 503)
        doctor = [sys.executable, "-c", f"{short_timeout}; import router.__main__", "doctor"]
        assert "another program keeps" in subprocess.run(doctor, env=seat.env, capture_output=True, text=True).stdout


def test_idle_connections_on_every_listener_leave_room_for_a_webhook(seat):
    """Given 1,024 open files at most, when each listener has 400 idle connections, then a comment still arrives."""
    ports = [seat.port, *(free_port() for _ in range(3))]
    _, metrics, console, tester = (f"127.0.0.1:{port}" for port in ports)
    seat.configure(metrics={"listen": metrics}, console={"listen": console, "tester_listen": tester})
    seat.serve(after="import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))").adopt(ISSUE)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual[0], 2048), usual[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        for port in ports * 400:
            stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        body = json.dumps(comment("through")[1]).encode()
        forge = stack.enter_context(closing(HTTPConnection("127.0.0.1", seat.port, timeout=60)))
        forge.request("POST", "/webhooks/github", body, signed("issue_comment", body))
        assert forge.getresponse().status == 202
        seat.hears(ISSUE, "through")
