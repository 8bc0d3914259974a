"""Each public name of a release is still there. Today's router may have more."""

from pathlib import Path

import pytest

import router
from tests.release import names
from tests.support.nats import Team


def assert_kept(release, kind, lines):
    then, now = set((release / "names" / f"{kind}.txt").read_text().splitlines()), set(lines)
    lost = {line for line in then - now if not line.startswith("requires ")}
    demanded = {line for line in now - then if line.startswith("requires ") and _subject(line) in then}
    assert not lost, "\n".join(["these are gone:", *sorted(lost)])
    assert not demanded, "\n".join(["earlier callers do not give these:", *sorted(demanded)])


def _subject(requirement):
    return requirement.removeprefix("requires ").partition(": ")[0]


def test_commands_options_and_python_names(release):
    assert_kept(release, "code", names.in_code())


def test_json_routes_metrics_and_tools(release, upgraded):
    assert_kept(release, "seat", names.of_seat(upgraded))


def test_event_keys(release, seat):
    assert_kept(release, "webhooks", names.of_webhooks(seat))


@pytest.mark.nats
def test_nats_subjects_and_tags(release, tmp_path, request):
    request.addfinalizer((team := Team(tmp_path)).close)
    assert_kept(release, "cluster", names.of_cluster(team))


def test_config_keys(release, seat):
    every_key = (release / "every-key.toml").read_text()
    (seat.home / "config.toml").write_text(every_key)
    seat.run("console", "token")
    (seat.home / "config.toml").write_text(f"no_such_key = 1\n{every_key}")
    assert "no_such_key" in seat.run("console", "token", status=2).stderr


def test_shelf_names(release):
    """Some shelves are filled only in a cluster or for a moment, so the saved state cannot vouch for them all."""
    source = "".join(path.read_text() for path in Path(router.__file__).parent.rglob("*.py"))
    shelves = (release / "names/shelves.txt").read_text().splitlines()
    assert [name for name in shelves if f'"{name}"' not in source and f'"{name} {{' not in source] == []
