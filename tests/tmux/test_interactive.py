import subprocess
import sys

import pytest

from router.tmux import TmuxError, client
from router.tmux.interactive import InteractiveTmux
from tests.support.waiting import until

ATTACH = """
import pathlib, sys
from router.tmux import TmuxServer
from router.tmux.interactive import InteractiveTmux
tmux = InteractiveTmux(TmuxServer(pathlib.Path(sys.argv[1])))
tmux.attach(tmux.panes().locate(sys.argv[2]))
"""


def test_version(tmux, terminal):
    assert InteractiveTmux(terminal).version() == tmux.run("display-message", "-p", "#{version}")


def test_it_lists_what_the_bounded_client_lists_in_any_locale(tmux, terminal, tmp_path, monkeypatch):
    (folder := tmp_path / "two\nlines").mkdir()
    tmux.run("new-session", "-d", "-s", "café", "-c", folder, "cat", "-")
    until(lambda: terminal.locate("café").command == "cat")
    monkeypatch.setenv("LC_ALL", "C")
    panes = InteractiveTmux(terminal).panes()
    assert panes.all == terminal.panes()
    assert (panes.locate("café").path, panes.locate("caf")) == (str(folder), None)


def test_an_empty_or_missing_server_has_no_panes(tmux, terminal):
    assert InteractiveTmux(terminal).panes().all == []
    terminal.close()
    tmux.kill()
    assert InteractiveTmux(terminal).panes().all == []


@pytest.mark.timeout(30)
def test_a_suspended_server_is_an_error_and_no_hang(tmux, terminal, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    with tmux.frozen(), pytest.raises(TmuxError, match="did not answer"):
        InteractiveTmux(terminal).panes()


def test_attaching_shows_the_pane_and_within_tmux_switches_to_it(tmux, terminal, monkeypatch):
    work, other = (tmux.session(name, ["sh", "-c", f"echo in {name}; cat"]) for name in ("work", "other"))
    tmux.run("new-window", "-t", "=work:", "cat")
    viewer = tmux.session("viewer", ["env", "-u", "TMUX", sys.executable, "-c", ATTACH, tmux.socket, work])
    until(lambda: "in work" in tmux.run("capture-pane", "-p", "-t", viewer))
    assert (terminal.locate(work).attached, terminal.locate(viewer).attached) == (True, False)

    monkeypatch.setenv("TMUX", f"{tmux.socket},{tmux.pid},0")
    monkeypatch.setenv("TMUX_PANE", work)
    InteractiveTmux(terminal).attach(terminal.locate(other))
    until(lambda: "in other" in tmux.run("capture-pane", "-p", "-t", viewer))


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("router.harnesses.hook, router.harnesses.bridge, router.harnesses.codex_bridge", {"libtmux", "psutil"}),
        ("router.serve, router.cli.records, router.coordinator.access", {"libtmux"}),
    ],
)
def test_slow_libraries_are_imported_only_where_they_are_used(modules, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())
