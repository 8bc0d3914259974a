"""What waiting, strangers and old events cost, each against the same seat without them. `scale` multiplies the load."""

import subprocess
import sys
import time
from contextlib import closing
from statistics import median

from ops.benchmarks import load, rig
from ops.benchmarks.works import time_to_pane
from registry import Ref
from router.app import App
from router.events import Event, Item
from router.home import Home
from tests.support import payloads
from tests.support.seat import ROUTER
from tests.support.waiting import until

IDLE_SECONDS = 8
_PEAK = (
    "import resource, subprocess, sys; out = subprocess.check_output(sys.argv[1:]);"
    " print(len(out), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def stranger(scale):
    with rig.seat_with(1) as seat:
        seat.serve()
        times = {}
        for size in (100, 1_000_000):
            times[size] = []
            for number in range(size, size + 10 * scale):
                seat.post(
                    payloads.pull("opened", number, by="eve", author="eve", body="Closes #1\n" + "[a\n" * (size // 3))
                )
                times[size].append(time_to_pane(seat, seat.port, 0))
        small, large = map(median, times.values())
        return {"p50 behind a 1 MB body, against a short one": large / small, "p50, ms": large * 1000}


def copymode(scale):
    count = 100 * scale
    with rig.seat_with(1 + count, light=True) as seat:
        seat.serve()
        before = _idle_percent(seat)
        for number in range(2, count + 2):
            seat.tmux.run("copy-mode", "-t", f"=issue-{number}:")
        load.send(seat.port, batch := load.comments(count + 1, count + 1)[1:], 1)
        until(lambda: seat.log.count("copy mode") >= count, "every comment to wait")
        after, began = _idle_percent(seat), time.time()
        seat.tmux.run("copy-mode", "-q", "-t", "=issue-2:")
        rig.arrivals(seat, batch[:1])
        released = time.time() - began
        for number in range(3, count + 2):
            seat.tmux.run("copy-mode", "-q", "-t", f"=issue-{number}:")
        rig.arrivals(seat, batch[1:])
        return {**_cpu(before, after), "from leaving copy mode to the prompt, ms": released * 1000}


def held(scale):
    with rig.seat_with(records=1) as seat:
        seat.tmux.session("idle", ["cat"])
        next((seat.home / "sessions").glob("*.json")).write_text("broken")
        before, few = _idle_percent(seat.serve()), rig.megabytes(seat.process.pid)
        seat.stop()
        with _app(seat) as app:
            app.inbox.accept(_comments(20_000 * scale, 1))
            app.inbox.db.execute("UPDATE events SET state = 'held', reason = 'its record is broken'")
        after, many = _idle_percent(seat.serve()), rig.megabytes(seat.process.pid)
        seat.stop()
        seat.process = None  # the events are still held, which the rig would take for a fault
        return {**_cpu(before, after), "peak memory, against none held": many / few, "peak memory, MB": many}


def events(scale):
    with rig.seat_with() as seat:
        argv, runs = [sys.executable, "-c", _PEAK, *ROUTER, "events", "list", "--format", "json"], []
        for count in (10, 50_000 * scale):
            with _app(seat) as app:
                app.inbox.accept(_comments(count, 1, body="x" * 1000))
            runs.append([*map(int, subprocess.check_output(argv, env=seat.env).split())])
        (_, few), (printed, many) = runs
        return {
            "peak memory, against 10 events": many / few,
            "peak memory, MB": many / 1e6,
            "printed, MB": printed / 1e6,
        }


def prune(scale):
    with rig.seat_with() as seat, _app(seat) as app:
        app.inbox.accept(_comments(1500 * scale, 300 * scale, body="x" * 20_000))
        while app.planner.run(records_changed=False):
            pass
        query = "SELECT sum(length(value)) FROM shelves"
        [(before,)] = app.inbox.db.execute(query)
        app.inbox.prune(time.time() + 1, ())
        [(after,)] = app.inbox.db.execute(query)
        return {"cached bytes after pruning, against before": after / before, "cached after pruning, MB": after / 1e6}


def _app(seat):
    return closing(App(Home.find(seat.home)))


def _comments(count, issues, body=""):
    for n in range(count):
        ref = Ref.parse(payloads.ref(1 + n % issues))
        where = {"forge": "github", "repo": ref.repo, "ref": ref, "subject": f"{ref.key}/comment/{n}"}
        yield Event(key=f"comment/{n}", kind="comment", actor="rev", text="hello", item=Item(body=body), **where)


def _idle_percent(seat):
    """The share of one core that `serve` and tmux take, once they have settled."""
    pids = seat.process.pid, seat.tmux.pid
    time.sleep(2)
    before = sum(map(rig.cpu_seconds, pids))
    time.sleep(IDLE_SECONDS)
    return (sum(map(rig.cpu_seconds, pids)) - before) / IDLE_SECONDS * 100


def _cpu(before, after):
    floor = 1 / IDLE_SECONDS  # one tick of the kernel's accounting
    return {"processor time, against nothing waiting": after / max(before, floor), "percent of one core": after}
