from contextlib import closing

import pytest

from router.coordinator import remote
from tests.support.coordinator import LEAD, Calls
from tests.support.seat import Seat
from tests.support.tmux import Tmux


def facts(name, os="linux", labels=()):
    return {"name": name, "os": os, "arch": "aarch64", "harnesses": ["pi"], "labels": labels, "addresses": ["10.0.0.1"]}


def test_this_seat_is_listed_without_its_address(calls):
    (seat,) = calls("list_seats", harness="mine")["seats"]
    assert (seat["load"]["agents"], "addresses" in seat) == (0, False)
    assert "addresses" in calls("list_seats", include_addresses=True)["seats"][0]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"os": " Linux", "arch": "arm64"}, "ab"),
        ({"os": "linux", "filters": {"os": "darwin"}}, "c"),
        ({"os": "linux", "filters": {"labels": ["gpu"]}}, "b"),
        ({"labels": ["gpu", "big"]}, "c"),
        ({"harness": "codex"}, ""),
    ],
)
def test_filters_are_flat_or_nested(calls, monkeypatch, arguments, names):
    seats = [facts("a"), facts("b", labels=["gpu"]), facts("c", "darwin", ["big", "gpu"])]
    monkeypatch.setattr("router.operations.seats.facts", lambda _app: seats)
    assert "".join(seat["name"] for seat in calls("list_seats", **arguments)["seats"]) == names


def test_a_long_list_says_truncated(calls, monkeypatch):
    monkeypatch.setattr("router.operations.seats.facts", lambda _app: [facts(str(n)) for n in range(500)])
    answers = [calls("list_seats"), calls("list_seats", limit=500)]
    assert [(len(answer["seats"]), answer["truncated"]) for answer in answers] == [(100, True), (500, False)]
    assert "<= 500" in calls.refused("list_seats", limit=501)


@pytest.fixture
def far(tmp_path, monkeypatch):
    """A second seat, reached by a function call in place of the network."""
    tmux = Tmux()
    with closing(Seat(tmp_path / "far", tmux)) as seat, closing(Calls(seat)) as far:
        seat.configure(repos=[{"forge": "github", "name": "octo/repo", "checkout": str(seat.work)}])

        def ask(_seat, _name, request):
            with far.call() as call:
                return remote.answer(call.app, request)

        monkeypatch.setattr("router.operations.seats.ask", ask)
        yield far
    tmux.stop()


def test_a_child_on_another_seat_is_steered_like_any_other(calls, far, monkeypatch):
    ref = calls("spawn", name="a", message="First", seat="far")["child_ref"]
    assert (calls.data(ref), far.data(ref)["parent"], far.data(ref)["cwd"]) == (None, LEAD, str(far.seat.work))
    calls("send", ref=ref, message="Second")
    assert far.seat.hears(ref, "Second")
    assert calls("wait", refs=[ref])["done"][0]["seat"] == "far"
    assert calls("inspect", ref=ref)["messages"]
    assert "not a descendant" in calls.refused("close", who="local:other", ref=ref)
    assert "on the seat far: no harness" in calls.refused("spawn", seat="far", harness="nope")
    assert calls("close_all_children")["closed"] == [ref]
    gone = calls("spawn", seat="far")["child_ref"]
    far("delete", who=None, ref=gone)
    calls("delete", ref=gone)
    monkeypatch.undo()
    assert [(child["ref"], child["state"]) for child in calls("list")["sessions"]] == [(ref, "unreachable")]
