import shlex
import shutil

import pytest

from tests.support import agent, payloads
from tests.support.coordinator import LEAD, pane_environment
from tests.support.seat import ROUTER
from tests.support.waiting import until


@pytest.fixture
def pane(seat, asking):
    asking.record("local:stranger")
    return pane_environment(seat, seat.adopt(LEAD))


def test_an_agent_cannot_decide(seat, asking, pane):
    _, request = asking.ask("close", ref="local:a")
    for verb in ("approve", "deny"):
        for env in (pane, {"ROUTER_REF": "local:a"}, {"ROUTER_REF": "local:has-no-record"}):
            assert "only a person" in seat.run("approvals", verb, request.id, env=env, status=1).stderr
    assert [each.id for each in asking.pending()] == [request.id]


def test_an_agents_commands_spare_a_stranger(seat, asking, pane):
    before, pull = asking.data("local:stranger"), payloads.ref(16)
    for verb, *rest in (
        ["close"],
        ["reset"],
        ["delete"],
        ["pause"],
        ["resume"],
        ["link", pull],
        ["register"],
        ["send", "Hi"],
    ):
        assert "not a descendant" in seat.run("sessions", verb, "local:stranger", *rest, env=pane, status=1).stderr
    assert asking.data("local:stranger") == before


def test_an_agent_changes_its_own_records_freely(seat, asking, pane):
    seat.run("sessions", "register", second := payloads.ref(17), env=pane)
    for words in (
        ["link", LEAD, payloads.ref(16)],
        ["pause", LEAD],
        ["resume", LEAD],
        ["close", second],
        ["reset", LEAD],
    ):
        seat.run("sessions", *words, env=pane)
    assert (asking.data(LEAD), asking.data(second)["status"]) == (None, "closed")


def test_a_child_that_ends_itself_is_checked_like_any_call(seat, asking):
    asking.record("local:b", parent="local:a")
    child = {"ROUTER_REF": "local:a"}
    assert "open descendant local:b" in seat.run("sessions", "reset", "local:a", env=child, status=1).stderr
    assert "`reason`" in seat.run("sessions", "close", "local:a", "--reason", "x" * 501, env=child, status=2).stderr
    assert asking.data("local:a")["status"] == "active"


def test_the_pane_outranks_the_environment(seat, pane):
    assert "local:a" in seat.run("sessions", "children", env=pane | {"ROUTER_REF": "local:stranger"}).stdout


def test_a_pane_whose_agent_has_left_is_a_persons(seat, asking):
    pane = seat.tmux.session("mine", ["sh"])
    seat.tmux.run("send-keys", "-t", pane, " ".join(agent.argv(seat.log_of(LEAD))), "Enter")
    until(lambda: "READY" in seat.tmux.run("capture-pane", "-p", "-t", pane))
    seat.run("sessions", "register", LEAD, "--target", pane)
    asking.record("local:stranger")
    env = pane_environment(seat, pane)
    seat.run("sessions", "close", "local:stranger", env=env, status=1)
    seat.tmux.run("send-keys", "-t", pane, "C-c")
    until(lambda: seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_current_command}") == "sh")
    seat.run("sessions", "close", "local:stranger", env=env)


def test_another_harness_in_an_adopted_pane_is_an_agent_too(seat, asking):
    pane = seat.tmux.session("mine", ["sh"])
    seat.run("sessions", "register", LEAD, "--target", pane, "--harness", "codex")
    (claude := seat.folder / "claude").symlink_to(shutil.which("sleep"))
    seat.tmux.run("send-keys", "-t", pane, f"{claude} 600", "Enter")
    until(lambda: seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_current_command}") == "claude")
    assert "only a person" in seat.run("approvals", "deny", "x", env=pane_environment(seat, pane), status=1).stderr


def test_an_agent_whose_record_is_unreadable_is_not_a_person(seat, asking, pane):
    seat.record_file(LEAD).write_text("{")
    assert "cannot tell whose pane" in seat.run("sessions", "close", "local:stranger", env=pane, status=1).stderr


def test_typing_in_a_window_beside_an_agents_is_a_persons(seat, asking):
    inherited = [f"{name}={value}" for name, value in (seat.env | {"ROUTER_REF": LEAD}).items()]
    _, request = asking.ask("close", ref="local:a")
    line = f"{shlex.join([*ROUTER, 'approvals', 'approve', request.id])}; echo status $?; sleep 600"
    pane = seat.tmux.session("beside", ["env", *inherited, "sh", "-c", line])
    assert "status 0" in until(lambda: "status" in (text := seat.tmux.run("capture-pane", "-p", "-t", pane)) and text)
    without_keyboard = pane_environment(seat, pane) | {"ROUTER_REF": LEAD}
    assert "only a person" in seat.run("approvals", "deny", "x", env=without_keyboard, status=1).stderr
