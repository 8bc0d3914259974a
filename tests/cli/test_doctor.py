import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from registry import Ref
from router.storage import Inbox
from tests.support.payloads import comment, ref


@pytest.fixture
def seat(seat):
    for path in seat.home.iterdir():
        path.chmod(0o600)
    return seat


def findings(seat, level, status=None):
    """Each as one line: its check, its message and its fix."""
    done = seat.run("doctor", "--format", "json", status=status)
    found = json.loads(done.stdout)
    assert done.returncode == any(finding["level"] == "fault" for finding in found)
    assert all(finding["fix"] for finding in found if finding["level"] == "fault")
    return [f"{f['check']}: {f['message']} -> {f['fix']}" for f in found if f["level"] == level]


def only_fault(seat):
    [fault] = findings(seat, "fault")
    return fault


def test_a_sound_seat_has_no_fault_and_is_left_as_it_was(seat):
    before = set(seat.home.rglob("*"))
    shown = seat.run("doctor").stdout
    assert shown.endswith("No faults.\n")
    assert "s3cret" not in shown
    assert set(seat.home.rglob("*")) == before


def test_it_says_whether_serve_runs(seat):
    seat.serve()
    assert "serve: running -> None" in findings(seat, "ok", status=0)
    seat.stop()
    assert any(line.startswith("serve: not running") for line in findings(seat, "note", status=0))


def test_with_no_config_it_points_to_init(seat):
    (seat.home / "config.toml").unlink()
    assert "router init" in only_fault(seat)


def test_a_mistake_in_the_config_does_not_hide_one_in_a_record(seat):
    seat.configure(routing={"sesion_per_pr": False})
    (seat.home / "sessions").mkdir(mode=0o700)
    (seat.home / "sessions/half.json").write_text('{"workItem"')
    config, record = findings(seat, "fault")
    assert "routing.session_per_pr" in config
    assert "half.json" in record


def github(**keys):
    return {"forges": {"github": {"kind": "github", **keys}}}


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"routing": {"allow": []}}, "add your login to routing.allow"),
        ({"routing": {"allow": ["octo-bot"]}}, "nobody's words"),
        (github(secret_file="secret", allow=[]), "forges.github.allow"),
        (github(), "no secret is configured"),
        (github(secret_env="UNSET"), "$UNSET is not set"),
        (github(secret_file="nowhere"), "correct forges.github.secret_file"),
        ({"routing": {"spawn": "labeled"}}, "no repository has a checkout"),
        ({"repos": [{"forge": "github", "name": "a/b", "checkout": "nowhere"}]}, "is not a git checkout"),
        ({"harnesses": {"mine": {"argv": ["no-such-agent"]}}}, "no-such-agent is not on the PATH"),
        ({"routing": {"harness": "clod"}}, "'clod' is not one of"),
    ],
)
def test_a_config_that_cannot_work_is_a_fault(seat, tables, words):
    seat.configure(**tables)
    assert words in only_fault(seat)


def test_a_seat_that_only_polls_needs_no_secret(seat):
    seat.configure(**github(token_env="UNSET"))
    assert any("no secret is configured" in line for line in findings(seat, "note"))


def test_nor_does_one_that_hears_through_a_cluster(seat):
    seat.configure(**github(), cluster={"url": f"nats://127.0.0.1:{seat.port}", "seat": "ada"})
    assert only_fault(seat).startswith("cluster: ")


@pytest.mark.parametrize(("host", "advice"), [("127.0.0.1", "external,loopback "), ("0.0.0.0", "loopback,private")])
def test_gitea_must_be_told_to_admit_the_listener(seat, host, advice):
    gitea = {"kind": "gitea", "url": seat.url, "secret_file": "secret"}
    seat.configure(server={"listen": f"{host}:{seat.port}"}, forges={"home": gitea})
    [note] = [line for line in findings(seat, "note", status=0) if "ALLOWED_HOST_LIST" in line]
    assert advice in note


def test_a_tmux_that_is_too_old(seat):
    (seat.work / "tmux").write_text("#!/bin/sh\necho tmux 3.1c\n")
    (seat.work / "tmux").chmod(0o700)
    seat.env["PATH"] = f"{seat.work}{os.pathsep}{seat.env['PATH']}"
    assert "3.1c is too old" in only_fault(seat)


def test_a_tmux_that_does_not_answer(seat):
    with seat.tmux.frozen():
        assert "did not answer" in only_fault(seat)


def test_the_fix_for_an_exposed_secret_works(seat):
    (seat.home / "secret").chmod(0o644)
    (seat.home / "config.toml").chmod(0o644)
    subprocess.run(only_fault(seat).partition(" -> ")[2], shell=True, check=True)
    assert any("config.toml is open" in line for line in findings(seat, "note", status=0))
    (seat.home / "config.toml").chmod(0o666)
    assert "chmod 600" in only_fault(seat)


def test_broken_entries_and_twin_records(seat):
    seat.adopt(ref(15))
    file = seat.record_file(ref(15))
    file.with_name("copy.json").write_bytes(file.read_bytes())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"pullRequests": [None, 7]}))
    entries, twins = findings(seat, "fault")
    assert "pullRequests: 2" in entries
    assert f"2 files are records of {ref(15)}" in twins


def test_a_waiting_delivery_is_a_note_and_a_dead_one_a_fault(seat):
    seat.adopt(ref(15))
    seat.run("sessions", "pause", ref(15))
    seat.waits(seat.serve().send(comment("hello")), "paused")
    seat.stop()
    [waiting] = [line for line in findings(seat, "note", status=0) if line.startswith("deliveries")]
    assert "1 waiting" in waiting
    assert "paused" in waiting

    inbox = Inbox(seat.home / "inbox.sqlite3")
    with closing(inbox.db):
        inbox.deliveries.mark_dead(inbox.deliveries.pending(Ref.parse(ref(15)), 1), "it could never go")
    assert "router events retry" in only_fault(seat)


@pytest.mark.parametrize("offset", [0, 4096], ids=["header", "table"])
def test_a_damaged_inbox_is_reported_and_kept(seat, offset):
    file = seat.home / "inbox.sqlite3"
    Inbox(file).db.close()
    whole = file.read_bytes()
    file.write_bytes(damaged := whole[:offset] + b"x" * 100 + whole[offset + 100 :])
    fault = only_fault(seat)
    assert "is damaged" in fault
    assert file.read_bytes() == damaged

    assert "move inbox.sqlite3* to another folder" in fault
    for part in seat.home.glob("inbox.sqlite3*"):
        part.rename(seat.work / part.name)
    seat.serve()
    assert findings(seat, "fault") == []


def test_an_inbox_from_a_newer_router_is_not_called_damaged(seat):
    file = seat.home / "inbox.sqlite3"
    file.touch(mode=0o600)
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 999")
    fault = only_fault(seat)
    assert "upgrade" in fault
    assert "damaged" not in fault


def test_a_files_name_stays_text(seat):
    (seat.home / "sessions").mkdir(mode=0o700)
    (seat.home / "sessions/a\x1b]0;x\x07\nb.json").write_text("[]")
    assert "a]0;x b.json" in seat.run("doctor", status=1).stdout
