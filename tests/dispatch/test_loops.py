"""The loops within one process, where a fault can be put between two steps."""

import time

import pytest

from registry import Record, Ref
from router import wiring
from router.dispatch import loop_follower
from router.dispatch.loop_follower import LoopFollower
from router.errors import StorageError
from router.events import Event, Item
from router.home import Home
from router.loops import verdicts
from router.operations import loop_checks, loops
from router.operations.findings import Patient

ISSUE, PULL = Ref.parse("gitlab:gitlab.com/octo/repo#15"), Ref.parse("gitlab:gitlab.com/octo/repo!16")
CONFIG = """
[routing]
allow = ["rev"]
[forges.lab]
kind = "gitlab"
[[repos]]
forge = "lab"
name = "octo/repo"
loop = "standard"
"""


@pytest.fixture
def seat(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "dispatch", lambda _seat: None)
    (tmp_path / "config.toml").write_text(CONFIG)
    seat = wiring.Seat(Home.find(tmp_path))
    with seat.store.edit(ISSUE, create=Record.new(ISSUE, cwd=str(tmp_path))) as record:
        record.link(PULL)
    yield seat
    seat.close()


def route(seat, kind, **fields):
    seat.inbox.accept([Event(key=kind, kind=kind, ref=PULL, actor="rev", item=Item(pull=True), **fields)])
    while seat.intake.run(False):
        pass


def assigned(seat, ref=ISSUE):
    return [event.text.split()[6] for event in seat.inbox.journal.about(ref) if event.kind == "message"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_failed_push_blocks_nothing_and_is_made_up_once(seat, monkeypatch, stored):
    def failing(events, accept=seat.inbox.accept):
        accept(events if stored else [])
        raise StorageError("the disk is full")

    loops.status(seat, ISSUE)
    with monkeypatch.context() as patch:
        patch.setattr(seat.inbox, "accept", failing)
        assert loops.skip(seat, ISSUE, None, None, "small").loop.state.node == "requirements"
    seat.intake.run(True)
    assert assigned(seat) == ["brainstorming.", "requirements."]


def test_a_verdict_outlasts_a_fault_after_its_event_is_routed(seat, monkeypatch):
    loops.force(seat, PULL, None, None, "to get here", "pr-approval")
    with monkeypatch.context() as patch:
        patch.setattr(verdicts, "hear", lambda _loop, _verdict: 1 / 0)
        route(seat, "review", verdict="approved", at=time.time())
    assert (seat.inbox.journal.get("review").state, loops.status(seat, PULL).loop.complete) == ("done", False)
    LoopFollower(seat.loops, seat.inbox, seat.store, seat.outbox).follow()
    assert loops.status(seat, PULL).loop.complete


def test_a_gitlab_approval_hook_is_dated_by_its_arrival(seat):
    loops.force(seat, PULL, None, None, "to get here", "pr-approval")
    route(seat, "review", verdict="approved", at=time.time() - 3600, hint=True)
    assert loops.status(seat, ISSUE, "!16").loop.complete


def test_a_removed_inner_state_does_not_release_the_outer_loop(seat):
    loops.force(seat, ISSUE, None, None, "to get here", "await-inner-loops")
    next(seat.home.state.glob("loops/*/pr-loops/pr-16/graph-state.json")).unlink()
    assert loops.advance(seat, ISSUE, None, None).missing == [f"{PULL} is at implementation"]


def test_a_record_cannot_name_a_folder_outside_the_loops(seat):
    with seat.store.edit(ISSUE) as record:
        record.put("loopFolder", "a/../../outside")
    assert loops.status(seat, ISSUE).loop.state.node == "brainstorming"
    assert not (seat.home.state / "outside").exists()


@pytest.mark.parametrize(
    ("agents", "said"),
    [("[]", "prevents accidents only"), ('["rev"]', "nobody can open"), ('["bot"]', "walks work-item")],
)
def test_doctor_says_what_a_gate_is_worth(seat, agents, said):
    seat.home.config_file.write_text(CONFIG.replace("allow", f"agents = {agents}\nallow"))
    assert said in list(loop_checks.loops(Patient(seat.home, seat.config, None)))[-1].message


def test_files_are_named_without_a_folder_that_a_worktree_will_replace(seat):
    seat.intake.run(True)
    assert "\n- docs/specs/issue-15/brainstorm.md" in seat.inbox.journal.about(ISSUE)[0].text


def test_routing_does_not_wait_for_every_loop_to_begin(seat, monkeypatch):
    monkeypatch.setattr(loop_follower, "SWEEP_SLICE", 0)
    refs = [Ref(ISSUE.repo, number) for number in (1, 2, 3)]
    for ref in refs:
        with seat.store.edit(ref, create=Record.new(ref)):
            pass
    seat.inbox.accept([Event(key="first", kind="comment", ref=ISSUE)])
    seat.intake.run(True)
    assert (seat.inbox.journal.get("first").state, assigned(seat, refs[0])) == ("done", [])
    route(seat, "comment")
    assert [assigned(seat, ref) for ref in refs] == [["brainstorming."]] * 3
