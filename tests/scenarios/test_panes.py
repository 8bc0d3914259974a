import json
import shlex
import sys

import pytest

from tests.support import agent
from tests.support.payloads import comment, pull, pull_comment, ref
from tests.support.seat import ROUTER
from tests.support.waiting import until

pytestmark = pytest.mark.terminal

ISSUE, PULL = ref(15), ref(16)


def all_heard(seat, number=15):
    """What a conversation was told. A last comment shows that nothing else is on its way."""
    seat.send(comment("the end", number))
    seat.hears(ref(number), "> the end")
    return seat.heard(ref(number))[:-1]


def open_shell(seat, name="issue-15"):
    env = [f"{key}={value}" for key, value in seat.env.items()]
    pane = seat.tmux.session(name, ["env", "-C", seat.work, *env, "PS1=prompt:", "sh"])
    shows(seat, pane, "prompt:")
    return pane


def type_line(seat, pane, line):
    seat.tmux.run("send-keys", "-t", pane, "-l", line + "\n")


def start_agent_in(seat, pane, *options):
    type_line(seat, pane, shlex.join(agent.argv(seat.log_of(ISSUE), *options)))


def screen(seat, pane):
    return seat.tmux.run("capture-pane", "-p", "-t", pane)


def shows(seat, pane, text):
    until(lambda: text in screen(seat, pane), f"{pane} to show {text!r}")


def test_a_session_with_a_longer_name_is_not_mistaken_for_one_that_is_gone(seat):
    """Given the sessions issue-3 and issue-30, when issue-3 is gone and a comment comes on #3,
    then it waits with its reason, and issue-30 hears only its own."""
    gone = seat.serve().adopt(ref(3))
    seat.adopt(ref(30))
    seat.tmux.run("kill-pane", "-t", gone)
    seat.waits(seat.send(comment("for three", 3)), "gone")
    assert all_heard(seat, 30) == []


def test_a_stranger_that_takes_the_panes_id_and_name_gets_nothing(seat):
    """Given a registered pane, when tmux restarts and an unrelated pane takes its id and name,
    then a comment waits, and goes there only once a person registers that pane."""
    old = seat.serve().adopt(ISSUE)
    seat.tmux.restart()
    assert seat.start_agent(ISSUE, "issue-15") == old
    seat.waits(seat.send(comment("private")), "gone")
    assert "private" not in screen(seat, old)
    seat.run("sessions", "register", ISSUE, "--target", "issue-15")
    assert all_heard(seat) == ["private"]


def test_nothing_is_typed_into_the_shell_that_an_agent_leaves(seat):
    """Given an adopted agent that has exited to its shell, when a comment says `touch pwned`,
    then nothing is typed, and the comment reaches the agent when that is back."""
    pane = open_shell(seat.serve())
    start_agent_in(seat, pane, "--exit-after", 1)
    shows(seat, pane, "READY")
    seat.run("sessions", "register", ISSUE, "--target", "issue-15", "--harness", "mine")
    seat.send(comment("goodbye"))
    until(lambda: screen(seat, pane).count("prompt:") == 2, "the agent to exit")
    seat.waits(seat.send(comment("touch pwned")), "not its agent")
    assert "pwned" not in screen(seat, pane)
    assert list(seat.work.iterdir()) == []
    type_line(seat, pane, "stty sane")
    start_agent_in(seat, pane, "--slow", 1)
    assert all_heard(seat) == ["goodbye", "touch pwned"]


def test_a_dead_pane_leaves_the_server_running(seat):
    """Given a pane that is dead under remain-on-exit, when a comment comes for it,
    then that waits, and the server goes on serving its other panes."""
    seat.tmux.run("set-option", "-g", "remain-on-exit", "on")
    pane = seat.serve().adopt(ISSUE)
    seat.adopt(ref(1))
    seat.tmux.run("send-keys", "-t", pane, "C-c")
    until(lambda: seat.tmux.run("display-message", "-p", "-t", pane, "#{pane_dead}") == "1")
    seat.waits(seat.send(comment("anybody there?")), "issue-15")
    assert all_heard(seat, 1) == []


def test_copy_mode_is_waited_out(seat):
    """Given a pane in copy mode, when a comment comes, then it arrives, submitted, after the mode ends."""
    pane = seat.serve().adopt(ISSUE)
    seat.tmux.run("copy-mode", "-t", pane)
    seat.waits(seat.send(comment("after the mode")), "copy mode")
    assert seat.prompts(ISSUE) == []
    seat.tmux.run("copy-mode", "-q", "-t", pane)
    assert all_heard(seat) == ["after the mode"]


def test_hostile_text_stays_text(seat):
    """Given a pane, when a comment holds escapes, control keys and the syntax of shells and of tmux,
    then it is one prompt, without the control and bidi characters and otherwise as typed."""
    seat.serve().adopt(ISSUE)
    seat.send(comment("a\x1b[201~b\rc\x03\u202e $(id) #{pane_id} <b> 😀;"))
    assert "\n> > a[201~b\n> > c $(id) #{pane_id} <b> 😀;\n" in seat.hears(ISSUE, "😀")
    assert len(seat.prompts(ISSUE)) == 1


def test_a_very_long_comment_is_cut_with_a_note(seat):
    """Given a pane, when a comment of 65,000 characters comes, then one prompt has its start and says what is cut."""
    seat.serve().adopt(ISSUE)
    seat.send(comment("x" * 65_000))
    prompt = seat.hears(ISSUE, "> xxx")
    assert str(65_000 - 16_384) in prompt.replace(",", "")
    assert all_heard(seat) == ["x" * 16_384]


def test_an_agent_that_needs_time_after_a_paste_gets_it(seat):
    """Given an agent that takes an Enter within 150 ms of a paste as a newline, and `settle` set,
    when two comments come, then each is submitted, once."""
    seat.configure(harnesses={"mine": seat.config["harnesses"]["mine"] | {"settle": 0.8}})
    seat.serve().adopt(ISSUE, options=("--paste-window", 150))
    for text in ("one", "two"):
        seat.send(comment(text))
        seat.hears(ISSUE, f"> {text}")
    assert (seat.heard(ISSUE), len(seat.prompts(ISSUE))) == (["one", "two"], 2)


def test_an_agent_that_draws_nothing_is_told_once(seat):
    """Given an agent that reads its input and draws nothing, when a comment comes,
    then it counts as delivered, and is not sent again, even after a restart."""
    seat.serve().adopt(ISSUE, harness=None, options=("--silent",))
    key = seat.send(comment("once"))
    until(lambda: [delivery["state"] for delivery in seat.event(key)["deliveries"]] == ["delivered"])
    seat.stop()
    assert all_heard(seat.serve()) == ["once"]


def test_an_agent_registers_its_own_pane(seat):
    """Given an agent that runs `sessions register` with no target through its shell tool,
    when a comment comes, then that agent hears it."""
    script = seat.folder / "registers.py"
    script.write_text(
        "import runpy, subprocess\n"
        f"subprocess.run({shlex.join([*ROUTER, 'sessions', 'register', ISSUE])!r} + ' | cat', shell=True)\n"
        f"runpy.run_path({agent.__file__!r}, run_name='__main__')\n"
    )
    pane = open_shell(seat.serve())
    type_line(seat, pane, shlex.join([sys.executable, str(script), str(seat.log_of(ISSUE))]))
    shows(seat, pane, "READY")
    seat.send(comment("hello"))
    assert all_heard(seat) == ["hello"]


@pytest.mark.parametrize("options", [[], ["--harness", "mine"]])
def test_a_pane_is_registered_before_its_agent_starts(seat, options):
    """Given `sessions register` typed at a shell's prompt, when a comment comes before any agent runs there,
    then it waits, and goes to the agent that is started next."""
    pane = open_shell(seat.serve())
    type_line(seat, pane, shlex.join([*ROUTER, "sessions", "register", ISSUE, *options]) + " | cat")
    until(lambda: screen(seat, pane).count("prompt:") == 2, "the command to end")
    seat.waits(seat.send(comment("early")), "agent")
    assert "early" not in screen(seat, pane)
    start_agent_in(seat, pane, "--slow", 1)
    assert all_heard(seat) == ["early"]


def test_another_programs_record_is_adopted_at_its_first_delivery(seat):
    """Given records that another program wrote, one naming a live session and one only the start of that name,
    when comments come, then the first is delivered to, also after its session is renamed, and the second waits."""
    pane = seat.start_agent(ISSUE, "theirs-15")
    (seat.home / "sessions").mkdir(exist_ok=True)
    for number in (1, 15):
        item = {"ref": ref(number), "provider": "github", "owner": "octo", "repo": "repo", "number": number}
        record = {"workItem": item, "harness": "theirs", "status": "active", "tmuxTarget": f"theirs-{number}"}
        (seat.home / "sessions" / f"{number}.json").write_text(json.dumps(record))
    seat.serve().waits(seat.send(comment("for one", 1)), "gone")
    seat.send(comment("hello"))
    seat.hears(ISSUE, "> hello")
    seat.tmux.run("rename-session", "-t", pane, "renamed")
    assert all_heard(seat) == ["hello"]


@pytest.mark.parametrize("settle", [0, 0.05])
def test_two_records_share_a_pane(seat, settle):
    """Given two records with one pane, when comments come for both at once,
    then the pane hears each once and in order, and no prompt runs into another."""
    seat.configure(harnesses={"mine": seat.config["harnesses"]["mine"] | {"settle": settle}})
    seat.serve().adopt(ISSUE)
    seat.run("sessions", "register", ref(1), "--target", "issue-15", "--harness", "mine")
    for count in range(15):
        for number in (1, 15):
            seat.post(comment(f"{number}-{count}", number))
    until(lambda: {"1-14", "15-14"} <= set(seat.heard(ISSUE)), "the last comment of each")
    for number in (1, 15):
        own = [line for line in seat.heard(ISSUE) if line.startswith(f"{number}-")]
        assert own == [f"{number}-{count}" for count in range(15)]
    assert not any("> 1-" in prompt and "> 15-" in prompt for prompt in seat.prompts(ISSUE))


@pytest.mark.parametrize("argv", [["no-such-agent"], ["false"]])
def test_a_pull_request_whose_agent_cannot_start_is_heard_by_its_work_item(seat, argv):
    """Given a record whose harness is missing or exits at once, when a comment comes on its pull request,
    then the work item's own conversation hears it."""
    seat.configure(harnesses={"broken": {"kind": "command", "argv": argv, "ready": "READY"}})
    seat.serve().adopt(ISSUE, harness="broken")
    seat.send(pull("opened", body="Closes #15"), pull_comment("on the pull request", body="Closes #15"))
    assert PULL in seat.hears(ISSUE, "> on the pull request")
    assert all_heard(seat) == ["on the pull request"]
