from tests.support.coordinator import LEAD, pane_environment


def test_an_agent_cannot_pass_the_cap_by_opening_a_closed_child(seat, calls):
    seat.configure(coordinator={"max_children": 1})
    calls.record("local:a", parent=LEAD)
    calls.record("local:b", parent=LEAD, status="closed")
    env = pane_environment(seat, seat.adopt(LEAD))
    for verb in ("resume", "register"):
        assert "max_children" in seat.run("sessions", verb, "local:b", env=env, status=1).stderr
    seat.run("sessions", "resume", "local:b")
    assert calls.data("local:b")["status"] == "active"
