import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from router.tmux import TmuxError, TmuxServer, client
from tests.support.tmux import forgetting_dead_pids
from tests.support.waiting import until

REPORT = "import json, os, sys; json.dump([sys.argv[2:], os.getcwd(), dict(os.environ)], open(sys.argv[1], 'w'))"


def launched(terminal, tmp_path, words=(), cwd=None, env=None):
    """The arguments, folder and environment that a spawned program finds."""
    report = tmp_path / "report"
    terminal.spawn("report", "s1", [sys.executable, "-c", REPORT, str(report), *words], cwd or tmp_path, env or {})
    until(lambda: terminal.find("s1").dead)
    return json.loads(report.read_text())


def test_arguments_folder_and_variables_stay_text(terminal, tmp_path):
    words = [";", "a;", "#{pane_id}", "-x", "", "~", "$HOME", "{", "'\"\\\n", "é" * 50_000]
    folder = tmp_path / "#{pane_id} ##[x] #[y] #S #(true) \udcff;"
    folder.mkdir()
    argv, cwd, env = launched(terminal, tmp_path, words, folder, {"ODD": "#{a} $b;\n", "PATH": "/x:/usr/bin"})
    assert (argv, cwd, env["ODD"], env["PATH"]) == (words, str(folder), "#{a} $b;\n", "/x:/usr/bin")


@pytest.mark.parametrize("name", ["my agent; true", "a=b"])
def test_one_word_is_a_program_and_not_a_shell_command(terminal, tmp_path, name):
    (tmp_path / name).write_text("#!/bin/sh\ntouch ran\n")
    (tmp_path / name).chmod(0o700)
    terminal.spawn("one", "s1", [str(tmp_path / name)], tmp_path, {})
    assert until((tmp_path / "ran").exists)


def test_a_program_that_cannot_start_leaves_its_reason(terminal, tmp_path):
    def reported():
        terminal.spawn("one", "s1", ["-no-such-agent"], tmp_path, {})
        pane = until(lambda: (now := terminal.find("s1")).dead and now)
        return pane.exit_status == 127 and "-no-such-agent" in terminal.capture(pane, history=100)

    assert until(reported)  # tmux loses the status or the last words of a few in a hundred


def test_a_missing_folder_is_an_error(terminal, tmp_path):
    with pytest.raises(TmuxError, match="no such folder"):
        terminal.spawn("one", "s1", ["cat"], tmp_path / "gone", {})


def test_racing_spawns_start_one_agent_for_each_stamp(terminal, tmp_path):
    jobs = [(f"name-{number // 2}", f"s{number % 2}") for number in range(8)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        made = list(pool.map(lambda job: terminal.spawn(*job, ["cat"], tmp_path, {}), jobs))
    assert [pane.stamp for pane in made] == [stamp for _, stamp in jobs]
    assert sorted(pane.stamp for pane in terminal.panes()) == ["s0", "s1"]


def test_a_dead_pane_is_replaced(tmux, terminal, tmp_path):
    tmux.run("set-option", "-g", "exit-empty", "on", ";", "new-session", "-d", "-s", "brief")
    terminal.spawn("one", "s1", ["true"], tmp_path, {})
    tmux.run("kill-session", "-t", "=brief:")
    until(lambda: terminal.find("s1").dead)
    terminal.spawn("one", "s1", ["cat"], tmp_path, {})
    assert [(pane.session, pane.dead) for pane in terminal.panes()] == [("one", False)]


def test_a_name_that_is_taken_gets_a_suffix(tmux, terminal, tmp_path):
    theirs = tmux.session("a-b", ["cat"])
    names = [terminal.spawn(name, name, ["cat"], tmp_path, {}).session for name in ("a.b", "a:b", "-#{a}b;")]
    assert names == ["a-b-2", "a-b-3", "a-b-4"]
    assert terminal.locate(theirs).stamp == ""


def test_a_persons_pane_in_the_session_of_a_dead_agent_is_left_alone(tmux, terminal, tmp_path):
    terminal.spawn("one", "s1", ["true"], tmp_path, {})
    theirs = tmux.run("split-window", "-P", "-F", "#{pane_id}", "cat")
    until(lambda: terminal.find("s1").dead)
    assert terminal.spawn("one", "s1", ["cat"], tmp_path, {}).session == "one-2"
    assert terminal.locate(theirs).stamp == ""


def test_a_spawned_pane_that_a_person_respawns_is_no_longer_ours(tmux, terminal, tmp_path):
    pane = terminal.spawn("one", "s1", ["cat"], tmp_path, {})
    tmux.run("respawn-pane", "-k", "-t", pane.id, "sh")
    assert terminal.find("s1", pane.id) is None
    assert terminal.stamp(terminal.locate(pane.id)).stamp not in ("", "s1")


def test_the_users_settings_do_not_end_the_session(tmux, terminal, tmp_path):
    tmux.run("set-option", "-g", "destroy-unattached", "on", ";", "set-option", "-g", "base-index", "1")
    pane = terminal.spawn("one", "s1", ["cat"], tmp_path, {})
    terminal.close()
    assert tmux.run("display-message", "-p", "-t", pane.id, "#{pane_width} #{pane_dead}") == "200 0"


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("already_running", [False, True])
def test_hidden_variables_are_not_inherited(tmux, tmp_path, monkeypatch, already_running):
    for name in ("TOKEN", "NESTED_A", "NESTED_B", "KEPT"):
        monkeypatch.setenv(name, "inherited")
    tmux.restart() if already_running else tmux.kill()
    _, _, env = launched(TmuxServer(tmux.socket, ["TOKEN", "NESTED_*"]), tmp_path, env={"NESTED_B": "given"})
    assert [env.get(name) for name in ("TOKEN", "NESTED_A", "NESTED_B", "KEPT")] == [None, None, "given", "inherited"]
    assert ("TOKEN=inherited" in tmux.run("show-environment", "-g").splitlines()) == already_running


def test_a_server_starts_despite_a_mistake_in_the_users_config(tmux, terminal, tmp_path):
    (tmp_path / ".tmux.conf").write_text("set -g no-such-option on\nset -g history-limit 77\n")
    tmux.stop()
    pane = terminal.spawn("one", "s1", ["cat"], tmp_path, {})
    assert (pane.stamp, pane.in_mode) == ("s1", False)
    assert tmux.run("show-options", "-gv", "history-limit") == "77"
    assert tmux.socket.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("hook", "action"),
    [
        ("after-new-session", "split-window -h"),
        ("after-new-session", "split-window -b"),
        ("after-new-session", "new-window"),
        ("after-new-session", "split-window -d ; swap-pane -D -d"),
        ("after-new-session", "rename-session theirs ; new-session -d -s one"),
        ("after-new-session", "new-session -d -s grouped -t one ; split-window -t one:"),
        ("after-new-session", "display-message -p hello ; run-shell 'sleep 0.1' ; new-window"),
        ("session-created", "split-window"),
        ("after-set-option", "split-window"),
    ],
)
def test_only_the_programs_own_pane_is_stamped_whatever_a_hook_does(tmux, terminal, tmp_path, hook, action):
    tmux.run("set-option", "-g", "default-command", "sh", ";", "set-hook", "-g", hook, action)
    pane = terminal.spawn("one", "s1", ["cat"], tmp_path, {})
    assert tmux.run("display-message", "-p", "-t", pane.id, "#{pane_start_command}").endswith(" cat")
    assert tmux.run("show-options", "-pv", "-t", pane.id, "remain-on-exit") == "on"
    assert [each.id for each in terminal.panes() if each.stamp] == [pane.id]
    assert len(terminal.panes()) > 1


def test_a_dead_pane_whose_pid_tmux_forgets_is_still_read_replaced_and_ended(terminal, tmp_path, monkeypatch):
    """tmux next-3.8 answers an empty `#{pane_pid}` for a dead pane."""
    monkeypatch.setattr(client.Client, "run", forgetting_dead_pids(client.Client.run))
    for _ in range(2):
        live = terminal.spawn("one", "s1", ["sh", "-c", "echo last words; read line"], tmp_path, {})
        until(lambda live=live: "last words" in terminal.capture(live))
        terminal.press(terminal.find("s1"), "Enter")
        dead = until(lambda: (now := terminal.find("s1")).dead and now)
        assert (dead.pid, len(terminal.panes())) == (0, 1)
        assert "last words" in terminal.capture(dead, history=100)
    terminal.kill(live)
    assert terminal.panes() == []
