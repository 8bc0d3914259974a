import os
import shlex
import shutil
import signal
import sys

import pytest

from router.tmux import Keyboard, agent_program, in_foreground, processes
from router.tmux.programs import program_name
from tests.support.waiting import until

FILES = {
    "agent.py": "print('STARTED'); input()",
    "router.py": "print('STARTED', flush=True); input()",
    "registers.py": "import subprocess; subprocess.run('py router.py | cat', shell=True)",
    "wrapper.sh": "py agent.py; true",
    "agent.sh": "echo STARTED; while read line; do :; done",
    "logger.sh": "echo STARTED; cat > /dev/null; true",
    "slow.sh": "echo STARTED; sleep 99; exec py agent.py",
    "first.sh": "py router.py; py agent.py",
}


@pytest.fixture
def typed(tmux, terminal, tmp_path):
    """Types a line at a shell's prompt, and gives the pane once that has started."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "py").write_text(f'#!/bin/bash\nexec -a python3 {shlex.quote(os.path.realpath(sys.executable))} "$@"')
    (tmp_path / "py").chmod(0o700)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HISTFILE": ""}
    pane = terminal.spawn("shell", "s1", ["bash", "--norc"], tmp_path, env)

    def typed(line):
        tmux.run("send-keys", "-t", pane.id, f"clear; {line}", "Enter")
        until(lambda: "STARTED" in terminal.capture(pane).splitlines(), line)
        until(lambda: all(process.state == "S" for process in processes.foreground(pane)))
        return pane

    return typed


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("echo STARTED", None),
        ("echo STARTED; sh", None),
        ("echo STARTED; sh -c 'read line'", None),
        ("py agent.py", "python3 agent.py"),
        ("py -u agent.py | cat", "python3 agent.py"),
        ("sh wrapper.sh", "python3 agent.py"),
        ("sh -c 'timeout --foreground 99 sh wrapper.sh; true'", "python3 agent.py"),
        ("sh agent.sh", "sh agent.sh"),
        ("sh logger.sh", "sh logger.sh"),
        ("sh slow.sh", None),
        ("script -qc 'py agent.py' /dev/null", "python3 agent.py"),
        ("script -qc 'echo STARTED; sh' /dev/null", None),
        ("echo STARTED | less", None),
        ("py -m router", None),
        ("py -m router | cat", None),
        ("sh first.sh", None),
        ("py registers.py", "python3 registers.py"),
    ],
)
def test_the_agent_among_shells_and_wrappers(typed, line, program):
    pane = typed(line)
    assert agent_program(pane) == program
    assert program is None or in_foreground(pane, program)


def test_an_agent_that_exited_is_not_in_the_foreground_nor_is_its_interpreter(tmux, typed):
    pane = typed("py agent.py")
    assert in_foreground(pane, "agent")
    tmux.run("send-keys", "Enter")
    until(lambda: not in_foreground(pane, "python3 agent.py"))
    tmux.run("send-keys", "py", "Enter")
    until(lambda: in_foreground(pane, "python3"))
    assert not in_foreground(pane, "python3 agent.py")


@pytest.mark.parametrize(
    ("code", "awaited"),
    [
        ("input()", True),
        ("select.select([0], [], [])", True),
        ("poll = select.epoll(); poll.register(0); poll.modify(0, select.EPOLLIN); poll.poll()", True),
        ("threading.Thread(target=input).start(); time.sleep(99)", True),
        ("time.sleep(99)", False),
        ("select.epoll().poll()", False),
        ("pair = socket.socketpair(); pair[0].recv(1)", False),
        ("subprocess.run(['sleep', '99'])", False),
    ],
)
def test_only_a_program_that_waits_for_the_terminal_is_reading(typed, tmp_path, code, awaited):
    imports = "import select, socket, subprocess, threading, time"
    (tmp_path / "waits.py").write_text(f"{imports}; print('STARTED'); {code}")
    pane = typed("py waits.py")
    assert until(lambda: Keyboard.of(pane).awaited) if awaited else not Keyboard.of(pane).awaited


def test_an_agent_in_the_background_is_not_in_the_foreground(typed):
    pane = typed("py -c 'print(\"\\nSTARTED\"); import time; time.sleep(99)' &")
    assert agent_program(pane) is None
    assert not in_foreground(pane, "python3 -c")


def test_a_stopped_agent_is_not_in_the_foreground(typed):
    pane = typed("sh wrapper.sh")
    pid = next(process.pid for process in processes.foreground(pane) if "agent.py" in process.argv)
    os.kill(pid, signal.SIGSTOP)
    until(lambda: not in_foreground(pane, "python3 agent.py"))
    os.kill(pid, signal.SIGCONT)
    assert until(lambda: in_foreground(pane, "python3 agent.py"))


def test_a_pane_that_is_gone_has_no_program(terminal, typed):
    pane = typed("py agent.py")
    terminal.kill(pane)
    assert until(lambda: agent_program(pane) is None)


def test_a_shell_is_known_in_a_folder_whose_name_has_a_space(tmux, terminal, tmp_path):
    (folder := tmp_path / "my tools").mkdir()
    (folder / "sh").symlink_to(shutil.which("sh"))
    pane = terminal.locate(tmux.session("one", [folder / "sh"]))
    until(lambda: [process.argv for process in processes.foreground(pane)] == [[f"{folder}/sh"]])
    assert (Keyboard.of(pane).intruder, agent_program(pane)) == ("sh", None)


def test_ps_sees_what_proc_sees(typed):
    pane = typed("sh wrapper.sh")
    assert len(processes.portable_foreground(pane.tty)) == 2
    assert processes.portable_foreground(pane.tty) == processes.foreground(pane)


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["/opt/my tools/claude", "--resume"], "claude"),
        (["node", "--require", "x.js", "/usr/lib/bin/codex", "resume"], "node codex"),
        (["python3.11", "-X", "dev", "-m", "aider"], "python3.11 aider"),
        (["python3", "-uc", "print(1)"], "python3 -uc"),
        (["deno", "run", "-A", "agent.ts"], "deno agent.ts"),
        (["-zsh"], "zsh"),
        (["bash", "--rcfile", "mine"], "bash"),
        (["bash", "-lc", "claude"], "bash"),
        (["bash", "-s", "word"], "bash"),
        (["bash", "-euo", "pipefail", "agent.sh"], "bash agent.sh"),
        (["npm exec @openai/codex"], "npm"),
    ],
)
def test_program_names(argv, name):
    assert program_name(argv) == name
