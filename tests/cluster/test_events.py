import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial

from router.cluster.jetstream import STREAM
from tests.support.payloads import comment, ref, renamed
from tests.support.waiting import until

ISSUE = ref(15)


def story(seat, key):
    return "\n".join(seat.event(key)["story"])


def test_an_event_crosses_to_its_seat_once(team):
    """Given two receivers and a seat that registered an issue of a repository which its config does not name,
    when one comment comes through both, and another through the seat's own listener,
    then each is told once, and the receiver can say what became of it."""
    team.one_node()
    front, back, desk = map(team.receiver, ("front", "back", "desk"))
    team.serve(front, back, desk)
    desk.adopt(ISSUE)
    hook = comment("one")
    (key,) = front.post(hook)["events"]
    back.post(hook)
    desk.post(comment("two"))
    desk.hears(ISSUE, "> two")
    assert desk.heard(ISSUE) == ["one", "two"]
    assert team.jetstream(lambda js: js.stream_info(STREAM)).state.messages == 2
    assert front.event(key)["outcome"] == "relayed"
    until(lambda: f"On the seat desk: It was delivered to {ISSUE}" in story(front, key))
    assert front.json("sessions", "list") == []

    assert desk.stop() == 0
    assert "The seat desk was last heard at" in story(front, key)
    assert "warning" not in front.log + desk.log


def test_order_survives_an_outage_that_two_receivers_sat_out(team):
    """Given NATS is down, when a conversation's comments reach two receivers in turn and one of those is killed,
    then each is acknowledged, and once all are back the seat hears them in order."""
    team.one_node()
    receivers, desk = [team.receiver("front"), team.receiver("back")], team.worker("desk")
    desk.adopt(ISSUE)
    team.serve(*receivers, desk)
    team.nodes[0].kill()
    keys = [receivers[count % 2].post(comment(f"c{count}"))["events"][0] for count in range(20)]
    assert receivers[0].event(keys[0])["outcome"] == "waiting"
    assert "stored here until NATS has it" in story(receivers[0], keys[0])
    receivers[0].stop(signal.SIGKILL)
    receivers[0].serve()
    team.nodes[0].start()
    until(lambda: len(desk.heard(ISSUE)) >= 20)
    assert desk.heard(ISSUE) == [f"c{count}" for count in range(20)]


def test_a_seat_catches_up_in_order_on_what_was_sent_to_it_and_lost(team):
    """Given a seat that went away with messages sent to it and not committed, when more come and it returns,
    then it hears all of them in order, though NATS sends the later ones first."""
    team.one_node()
    front, desk = team.receiver("front"), team.worker("desk")
    desk.adopt(ISSUE)
    team.serve(front, desk)
    desk.stop()
    for count in range(30):
        front.post(comment(f"c{count}"))

    async def lose_five(js):
        (consumer,) = await js.consumers_info(STREAM)
        return len(await (await js.pull_subscribe_bind(consumer.name, STREAM)).fetch(5))

    assert team.jetstream(lose_five) == 5
    desk.serve()
    until(lambda: len(desk.heard(ISSUE)) >= 30, timeout=60)
    assert desk.heard(ISSUE) == [f"c{count}" for count in range(30)]


def test_nothing_is_acknowledged_before_it_is_committed(team):
    """Given a seat whose inbox cannot be written for a while, when an event comes, then it is heard afterwards."""
    team.one_node()
    front, desk = team.receiver("front"), team.worker("desk")
    desk.adopt(ISSUE)
    team.serve(front, desk)
    front.post(comment("first"))
    desk.hears(ISSUE, "> first")
    with closing(sqlite3.connect(desk.home / "inbox.sqlite3", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        front.post(comment("kept"))
        consumers = partial(team.jetstream, lambda js: js.consumers_info(STREAM))
        until(lambda: consumers()[0].num_redelivered, "NATS to send it again", 60)
    desk.hears(ISSUE, "> kept")


def test_a_202_means_that_the_stream_has_it_while_nats_is_up(team):
    """Given a receiver that has just started or reloaded, when a webhook comes, then it is answered after the stream
    has it, so that the forge's next cannot overtake it through another receiver. Given a frozen server, it is
    answered all the same."""
    front = team.one_node().receiver("front").serve()
    with closing(sqlite3.connect(front.home / "inbox.sqlite3")) as inbox:
        for count in range(30):
            if count % 10 == 5:
                front.process.send_signal(signal.SIGHUP)
            front.post(comment("prompt"))
            assert inbox.execute("SELECT DISTINCT state FROM events").fetchall() == [("relayed",)]
    server = team.nodes[0].process
    server.send_signal(signal.SIGSTOP)
    front.post(comment("slow"))
    server.send_signal(signal.SIGCONT)
    until(lambda: team.jetstream(lambda js: js.stream_info(STREAM)).state.messages == 31)


def test_damage_stays_where_it_is(team):
    """Given a seat with a broken record, when NATS comes back with empty disks,
    then its other record is claimed again, and goes on hearing."""
    team.one_node()
    desk, other = team.worker("desk"), team.worker("other")
    for item in (ISSUE, ref(16)):
        desk.adopt(item)
    team.serve(desk)
    desk.record_file(ref(16)).write_text("{")
    team.nodes[0].kill()
    shutil.rmtree(team.nodes[0].folder / "store")
    desk.post(comment("in between"))
    team.nodes[0].start()
    desk.hears(ISSUE, "> in between")
    assert "the seat desk holds" in other.run("sessions", "start", ISSUE, status=1).stderr


def test_odd_messages(team):
    """Given a server with a small message limit, when there come an event far over it, a message that is no event,
    and a repeat under another id, then the first arrives whole, the second is ignored with a reason,
    and the third is not told."""
    team.one_node("max_payload: 8192")
    front, desk = team.receiver("front"), team.worker("desk")
    desk.adopt(ISSUE)
    team.serve(front, desk)
    front.post(comment("small"))
    front.post(comment("large " + "é" * 5000, body="x" * 300_000))

    async def meddle(js):
        first = await js.get_msg(STREAM, 1)
        await js.publish(first.subject, b"{")
        await js.publish(first.subject, first.data)

    team.jetstream(meddle)
    front.post(comment("last"))
    desk.hears(ISSUE, "> last")
    assert desk.heard(ISSUE) == ["small", "large " + "é" * 5000, "last"]
    assert "cannot be read" in desk.event("cluster/unreadable/3")["reason"]


def test_a_seat_follows_a_rename_and_a_reload(team):
    """Given a seat's record, when its repository is renamed and both routers reload, then comments still arrive."""
    team.one_node()
    front, desk = team.receiver("front"), team.worker("desk")
    desk.adopt(ISSUE)
    team.serve(front, desk)
    front.post(renamed("octo/repo", "octo/new"))
    front.post(comment("renamed", repo="octo/new"))
    desk.hears(ISSUE, "> renamed")
    for seat in (front, desk):
        seat.process.send_signal(signal.SIGHUP)
    front.post(comment("reloading", repo="octo/new"))
    until(lambda: all(seat.log.count("joined the cluster") == 2 for seat in (front, desk)))
    front.post(comment("reloaded", repo="octo/new"))
    desk.hears(ISSUE, "> reloaded")
    assert desk.heard(ISSUE) == ["renamed", "reloading", "reloaded"]
    assert [seat.stop() for seat in (front, desk)] == [0, 0]
    assert "Traceback" not in front.log + desk.log


def test_nats_is_not_imported_without_a_cluster(seat):
    """Given no [cluster], when an event is served and explained, then nats is never imported."""
    seat.env["PYTHONPROFILEIMPORTTIME"] = "1"
    seat.serve().adopt(ISSUE)
    imported = seat.run("explain", seat.send(comment("alone"))).stderr + seat.log
    assert " router.dispatch.planner\n" in imported
    assert " nats\n" not in imported
