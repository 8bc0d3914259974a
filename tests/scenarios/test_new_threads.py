from router.operations import threads
from tests.support.console import inside


def test_a_new_threads_agent_is_not_told_of_an_earlier_one(seat):
    """Given a new thread, when its first message starts its agent, then the prompt speaks of no earlier session."""
    with inside(seat) as parts:
        thread = threads.create(parts, "human", "Hello", harness="mine")
    seat.serve()
    assert "earlier session" not in seat.hears(str(thread.ref), "> Hello")
