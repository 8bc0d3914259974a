import itertools

import pytest

from router.tmux import TmuxServer, server
from tests.support import agent
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def long_timeouts(monkeypatch):
    """A busy machine may leave a program unscheduled for longer than a `send` waits for it to read."""
    monkeypatch.setattr(server, "READ_WITHIN", 60)


@pytest.fixture
def short_timeouts(long_timeouts, monkeypatch):
    """For a program that never reads."""
    monkeypatch.setattr(server, "READ_WITHIN", 0.2)


@pytest.fixture
def terminal(tmux, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # a server that it starts reads ~/.tmux.conf
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    made = TmuxServer(tmux.socket, keep_client=True)
    yield made
    made.close()


@pytest.fixture
def start(tmux, terminal, tmp_path):
    """Starts a stand-in agent, and gives its stamped pane and its log."""
    numbers = itertools.count()

    def start(*options, name=None):
        log = tmp_path / f"{next(numbers)}.log"
        pane = terminal.locate(tmux.session(name or f"agent-{log.stem}", agent.argv(log, *options)))
        until(lambda: "READY" in terminal.capture(pane), "the agent to start")
        return terminal.stamp(pane), log

    return start
