"""The real pi, Claude Code and Codex as children and as coordinators, against a mock model."""

from tests.scenarios.test_real_agents import (
    ISSUE,
    scene,  # noqa: F401 (a fixture)
)


def test_it_is_offered_the_tools_and_can_be_waited_for_and_inspected(scene):  # noqa: F811
    """Given a real agent that the router started, when a person sends it a message and waits,
    then the wait outlasts its turn, `inspect` has its answer, and its model was offered the coordinator's tools."""
    seat, model = scene.seat, scene.model
    scene.start()
    model.will_hang()
    seat.run("sessions", "send", ISSUE, "And the latch")
    seat.run("sessions", "wait", ISSUE, "--timeout", "0", status=1)
    scene.hears("And the latch")
    seat.run("sessions", "wait", ISSUE, "--timeout", "0", status=1)
    model.release()
    seat.run("sessions", "wait", ISSUE)

    asked, answered = seat.json("sessions", "inspect", ISSUE, "--limit", "2")["messages"]
    assert "> And the latch" in asked["text"]
    assert answered == {"role": "assistant", "text": "Done."}
    scene.is_offered("close_all_children")
