"""A round counts only if each comment arrived. Here the bare app that pastes is made to get that wrong."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from ops.benchmarks import load, rig
from tests.support.payloads import ref


@contextmanager
def two_panes():
    with rig.seat_with(2) as seat, rig.floor("paste", seat.tmux.socket) as (port, _):
        yield seat, lambda batch: load.send(port, batch, 1)


def test_a_lost_comment_fails_a_round(monkeypatch):
    monkeypatch.setattr(rig, "SILENCE", 0.5)
    with pytest.raises(AssertionError, match=r"missed \['comment"), two_panes() as (seat, send):
        send((batch := load.comments(2, 1))[1:])
        rig.arrivals(seat, batch)


def test_comments_out_of_order_fail_a_burst():
    with pytest.raises(AssertionError, match="out of order"), two_panes() as (seat, send):
        send((batch := load.comments(2, 1))[::-1])
        rig.arrivals(seat, batch, in_order=True)


@pytest.mark.parametrize("issue", [1, 2], ids=["again", "in another pane"])
def test_a_comment_that_comes_after_all_were_counted_fails_a_round(issue):
    with pytest.raises(AssertionError, match=f"issue {issue} also heard"), two_panes() as (seat, send):
        send(batch := load.comments(1, 1))
        rig.arrivals(seat, batch)
        seat.tmux.run("send-keys", "-t", f"=issue-{issue}:", f"late > {batch[0].text}", "Enter")
        seat.hears(ref(issue), "late")


def test_the_router_passes_the_same_check():
    with rig.seat_with(2, light=True) as seat:
        load.send(seat.serve().port, batch := load.comments(20, 2), 2)
        assert len(rig.arrivals(seat, batch, in_order=True)) == 20


def test_the_command_starts():
    argv = [sys.executable, "-m", "ops.benchmarks", "--help"]
    assert "--tenfold" in subprocess.check_output(argv, cwd=rig.CHECKOUT, text=True)
