"""Records what a release stores, and its public names, in a folder for the tests beside this file.

To pin a release, check its commit out in a scratch folder, run `ops/test --quick` there, and then:

    .venv/bin/python -m tests.release.record PROJECT/tests/release/VERSION

Add an `every-key.toml` to the new folder, commit it, and never change an earlier one. If the release stores a new kind
of thing, first add it to the story below, with a test in test_state.py. Commit e9f6262 wrote the folder 0.1.0.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import router
from tests.release import names, state
from tests.support import payloads
from tests.support.coordinator import waiting
from tests.support.github import GitHub
from tests.support.nats import Team
from tests.support.payloads import comment, issue, pull_comment, ref
from tests.support.ports import free_port
from tests.support.seat import ROUTER, Seat
from tests.support.tmux import Tmux
from tests.support.waiting import until

# The state is written as if a year ago, so that the tests meet it long after every timeout, whatever the date.
A_YEAR_AGO = """
import time
now, gmtime = time.time, time.gmtime
time.time = lambda: now() - 365 * 86400
time.gmtime = lambda seconds=None: gmtime(time.time() if seconds is None else seconds)
"""
CENTURY = 36500  # days
LASTING_TOKEN = f"from router.console import tokens; tokens.LIFETIMES['token'] = {CENTURY} * 86400"
FAILS_TO_PLAN = "from router.routing import rules; rules.plan = lambda case: 1 / 0"
HANGS_HALF_WAY = (
    "import time; from router.dispatch import delivery, outbox; "
    "delivery.DeliveryWorker._finish = outbox.apply = lambda *_: time.sleep(600)"
)
LEAD = ref(15)


def configure(seat, forge):
    (seat.folder / "sitecustomize.py").write_text(A_YEAR_AGO)
    seat.env["PYTHONPATH"] = str(seat.folder)
    (seat.home / "token").write_text(forge.token)
    polled = {"kind": "github", "url": "https://hub.test", "api_url": f"{forge.url}/api/v3", "token_file": "token"}
    seat.configure(
        routing={"spawn": "labeled"},
        forges={"github": seat.config["forges"]["github"] | {"api_url": polled["api_url"]}, "polled": polled},
        harnesses={"missing": {"kind": "command", "argv": [str(seat.folder / "missing")], "ready": "READY"}},
        retention={"days": CENTURY},
        coordinator={"approval_minutes": CENTURY * 24 * 60},
        console={"listen": f"127.0.0.1:{free_port()}"},
    )


def poll(seat, forge):
    repo = forge.new_repo()
    seat.configure(repos=[{"forge": "polled", "name": repo.name}])
    number, item = repo.open_issue(), f"github:hub.test/{repo.name}#1"
    seat.adopt(item, "polled")
    repo.comment(number, "polled before")
    seat.run("poll")
    seat.hears(item, "polled before")
    seat.facts["polled"] = {"ref": item, "issue": repo.issues[number], "comments": repo.comments}


def start_an_agent(seat):
    seat.configure(repos=[{"forge": "github", "name": "octo/repo", "checkout": str(seat.work), "loop": "standard"}])
    seat.serve().send(issue("labeled", label="agent", title="Mend the gate"))
    seat.hears(LEAD, "Mend the gate")
    seat.run("loop", "force", LEAD, "--to", "design", "--reason", "the need is clear")
    seat.facts["heard"] = comment("heard before")
    delivered(seat, seat.send(seat.facts["heard"]))
    session = seat.record(LEAD)["tmuxTarget"]
    pid = seat.tmux.run("display-message", "-p", "-t", session, "#{pane_pid}")
    pairs = (pair.split("=", 1) for pair in Path(f"/proc/{pid}/environ").read_text().split("\0") if pair)
    env = {name: value for name, value in pairs if name.startswith("ROUTER_") and name != "ROUTER_TOOLS"}
    options = re.findall("^@router-.*", seat.tmux.run("show-options", "-p", "-t", session), re.MULTILINE)
    seat.facts["pane"] = {"session": session, "env": env, "options": options}
    report = json.dumps({"state": "idle", "session_id": "the-first-session"})
    subprocess.run(env["ROUTER_HOOK"], shell=True, env=seat.env | env, input=report, text=True, check=True)


def coordinate(seat):
    seat.run("sessions", "spawn", "Oil the hinge", "--name", "hinge", "--parent", LEAD)
    seat.hears("local:hinge", "Oil the hinge")
    seat.run("sessions", "tasks", "add", "--ref", LEAD, "--title", "Hinge", "--child", "local:hinge")
    seat.run("sessions", "notify", "The gate needs a decision")
    pane = seat.record(LEAD)["tmuxPane"]["id"]
    as_lead = seat.env | {"TMUX": f"{seat.tmux.socket},{seat.tmux.pid},0", "TMUX_PANE": pane}
    with subprocess.Popen([*ROUTER, "sessions", "send", "local:hinge", "sent once approved"], env=as_lead) as call:
        waiting(seat)
        call.kill()


def chat(seat):
    argv = [sys.executable, "-c", f"{LASTING_TOKEN}; import router.__main__", "console", "token"]
    seat.facts["token"] = subprocess.check_output(argv, env=seat.env, text=True).strip()
    thread = state.ask_console(seat, "POST", "/api/threads", text="Is the gate shut?").json()
    seat.hears(thread["ref"], "Is the gate shut?")
    pane = seat.record(thread["ref"])["tmuxPane"]["id"]
    seat.run("reply", "It is shut.", env={"TMUX": f"{seat.tmux.socket},{seat.tmux.pid},0", "TMUX_PANE": pane})
    seat.facts["thread"] = {key: thread[key] for key in ("id", "ref")}


def leave_events_unfinished(seat):
    keys = seat.facts["keys"] = {}
    seat.adopt(ref(20))
    seat.run("sessions", "pause", ref(20))
    seat.waits(seat.send(comment("waits first", 20)), "paused")
    keys["paused"] = seat.send(comment("waits second", 20))

    seat.configure(routing={"harness": "missing"})
    seat.stop()
    keys["dead delivery"] = seat.serve().send(issue("labeled", 21, label="agent", title="dead delivery"))
    until(lambda: seat.event(keys["dead delivery"])["outcome"] == "dead", "the delivery to die")
    seat.stop()

    seat.configure(routing={"harness": "mine", "max_agents": 1})
    keys["no room"] = seat.serve().send(issue("labeled", 22, label="agent", title="waits for room"))
    seat.waits(keys["no room"], "max_agents")
    whole = (file := seat.record_file(ref(20))).read_text()
    file.write_text(whole[:-20])
    keys["held"] = seat.send(comment("was held", 20))
    seat.stop()

    seat.serve(FAILS_TO_PLAN)
    keys["dead event"] = seat.send(comment("dead event"))
    seat.stop()

    seat.serve(HANGS_HALF_WAY)
    keys["in flight"] = seat.send(comment("in flight"))
    seat.hears(LEAD, "in flight")
    keys["unapplied"] = seat.post(pull_comment("links it", body="Closes #15"))["events"][0]
    until(lambda: seat.event(keys["unapplied"])["deliveries"], "the link to be planned")
    keys["new"] = seat.post(comment("not yet planned"))["events"][0]
    seat.stop(signal.SIGKILL)
    file.write_text(whole)


def delivered(seat, key):
    until(lambda: seat.event(key)["deliveries"][0]["state"] == "delivered", f"{key} to be delivered")


def new_seat(stack, folder):
    stack.callback((tmux := Tmux()).stop)
    return stack.enter_context(closing(Seat(folder, tmux)))


def main(release):
    with ExitStack() as stack:
        scratch, forge = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(GitHub())
        seat = new_seat(stack, scratch / "story")
        seat.facts = {}
        configure(seat, forge)
        poll(seat, forge)
        for step in (start_an_agent, coordinate, chat, leave_events_unfinished):
            step(seat)
        state.save(seat, forge, seat.facts, release)

        source = "".join(path.read_text() for path in Path(router.__file__).parent.rglob("*.py"))
        found = {
            "shelves": re.findall(r'Shelf(?:\[\w+\])?\([\w.]+, f?"([a-z ]*[a-z])', source),
            "code": names.in_code(),
            "seat": names.of_seat(state.restore(new_seat(stack, scratch / "seat"), forge, release)),
            "webhooks": names.of_webhooks(new_seat(stack, scratch / "webhooks")),
            "cluster": names.of_cluster(stack.enter_context(closing(Team(scratch / "cluster")))),
        }
        (release / "names").mkdir(exist_ok=True)
        for kind, lines in found.items():
            (release / "names" / f"{kind}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines))))


if __name__ == "__main__":
    exec(A_YEAR_AGO)
    payloads._EPOCH -= 365 * 86400
    main(Path(sys.argv[1]).resolve())
