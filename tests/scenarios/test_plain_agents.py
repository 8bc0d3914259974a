"""The main job with the simplest agents and records that a user might write."""

import json
import shlex
import sys

import pytest

from tests.scenarios.test_panes import open_shell, screen, shows, start_agent_in, type_line
from tests.support.payloads import comment, pull, pull_comment, ref
from tests.support.waiting import until

ISSUE, PULL = ref(15), ref(16)
KEEP = "import sys; keep = lambda line: print(line, file=open(sys.argv[1], 'a'), flush=True) or line\n"


def write_record(seat, **fields):
    record = {
        "workItem": {"ref": ISSUE},
        "harness": "claude-code",
        "harnessSessionId": "7c2f4d10-0000-4000-8000-000000000015",
        "cwd": str(seat.folder / "nowhere"),
        "status": "active",
        "tmuxTarget": "issue-15",
    }
    (seat.home / "sessions").mkdir(exist_ok=True)
    (seat.home / "sessions" / "mine.json").write_text(json.dumps(record | fields))


@pytest.mark.parametrize(
    ("harness", "loop"),
    [
        ("lines", "while True: keep(input('agent> '))"),
        ("claude-code", "while True: print('got', keep(input()))"),
    ],
)
def test_what_a_line_reader_echoes_is_neither_a_draft_nor_a_dialog(seat, harness, loop):
    """Given an agent that shows a prompt sign for each line or repeats each line, when a comment reads like a dialog,
    then the next comment arrives too."""
    log = seat.logs / "lines"
    log.touch()
    argv = [sys.executable, "-IS", "-c", KEEP + loop, str(log)]
    seat.configure(harnesses={"lines": {"kind": "command", "argv": argv}})
    seat.tmux.session("issue-15", argv)
    write_record(seat, harness=harness)
    seat.serve()
    for text in ("It hangs at: press Enter to continue", "and another thing"):
        key = seat.send(comment(text))
        until(lambda key=key: f"{key} to {ISSUE} delivered" in seat.log, text)
    assert "> and another thing\n" in log.read_text()


@pytest.mark.parametrize("wrapper", [["sh", "-c", 'exec "$@"', "sh"], ["env", "A=b"]])
def test_a_harness_that_starts_with_a_wrapper_does_not_make_that_the_agent(seat, wrapper):
    """Given a harness whose command starts with a shell or `env`, and a pane registered while it is still a shell,
    when a comment comes, then the shell gets nothing, and the agent that is started later hears it."""
    mine = seat.config["harnesses"]["mine"]
    seat.configure(harnesses={"mine": mine | {"argv": wrapper + mine["argv"], "ready": "."}})
    pane = open_shell(seat.serve())
    seat.run("sessions", "register", ISSUE, "--target", "issue-15", "--harness", "mine")
    key = seat.send(comment("touch pwned"))
    until(lambda: f"delivery of {key}" in seat.log)
    assert "pwned" not in screen(seat, pane)
    start_agent_in(seat, pane)
    seat.hears(ISSUE, "> touch pwned")


def test_a_harness_that_is_a_script_is_known_under_its_interpreter(seat):
    """Given a harness that is an executable `.py` file, and a pane registered while it is still a shell,
    when the script is started there, then it hears a comment."""
    script, log = seat.folder / "mine.py", seat.logs / "lines"
    script.write_text(f"#!{sys.executable}\n{KEEP}while True: keep(input())")
    script.chmod(0o700)
    seat.configure(harnesses={"script": {"kind": "command", "argv": [str(script), str(log)]}})
    pane = open_shell(seat.serve())
    seat.run("sessions", "register", ISSUE, "--target", "issue-15", "--harness", "script")
    type_line(seat, pane, shlex.join([str(script), str(log)]))
    seat.send(comment("hello"))
    until(lambda: log.exists() and "> hello" in log.read_text(), "the comment")


def test_a_shell_one_liner_that_is_its_harness_hears_until_it_exits(seat):
    """Given a harness that is one line of shell, running in a registered pane, when comments come before and after
    it exits, then it hears the first, and the shell that it leaves gets nothing."""
    log = seat.logs / "lines"
    argv = ["sh", "-c", 'echo reading $((1 + 1)); while read -r line; do echo "$line" >> "$0"; done', str(log)]
    seat.configure(harnesses={"line": {"kind": "command", "argv": argv}})
    pane = open_shell(seat.serve())
    type_line(seat, pane, shlex.join(argv))
    shows(seat, pane, "reading 2")
    seat.run("sessions", "register", ISSUE, "--target", "issue-15", "--harness", "line")
    seat.send(comment("hello"))
    until(lambda: log.exists() and "End of delivery" in log.read_text(), "the prompt")
    seat.tmux.run("send-keys", "-t", pane, "C-d")
    until(lambda: screen(seat, pane).rstrip().endswith("prompt:"), "the shell")
    seat.waits(seat.send(comment("touch pwned")), "not its agent")
    assert "pwned" not in screen(seat, pane)


def test_a_pull_request_whose_agent_never_started_has_no_target(seat):
    """Given a record whose folder does not exist, when its pull request is commented on,
    then the work item hears it, and the endpoint names no pane."""
    seat.start_agent(ISSUE, "issue-15")
    write_record(seat)
    seat.serve().send(pull("opened", body="Closes #15"), pull_comment("hello", body="Closes #15"))
    seat.hears(ISSUE, "> hello")
    (endpoint,) = seat.record(ISSUE)["pullRequests"]
    assert (endpoint["tmuxTarget"], endpoint["harnessSessionId"]) == ("", "")


def test_a_record_whose_agent_cannot_be_resumed_waits_for_its_pane(seat):
    """Given a record with a session id, no pane and no folder to resume in, when a comment comes,
    then it waits, and arrives once the session that the record names is there."""
    write_record(seat)
    key = seat.serve().send(comment("hello"))
    until(lambda: f"delivery of {key}" in seat.log)
    assert seat.event(key)["deliveries"][0]["state"] == "pending"
    seat.start_agent(ISSUE, "issue-15")
    seat.hears(ISSUE, "> hello")
