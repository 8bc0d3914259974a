"""The runs at size. `ROUTER_FULL_SIZE=1` makes them 2,000 events and 100 issues."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import nats.errors

from router.cluster.jetstream import STREAM
from tests.support.payloads import comment, issue, ref
from tests.support.seat import signed
from tests.support.waiting import until

EVENTS, ISSUES = (2000, 100) if os.environ.get("ROUTER_FULL_SIZE") else (400, 21)


def deliver(receivers, hook):
    """As a forge does through a load balancer: until one receiver acknowledges it."""
    name, body = hook[0], json.dumps(hook[1]).encode()

    def acknowledged(receiver):
        with suppress(httpx.TransportError):
            url = f"{receiver.url}/webhooks/github"
            return receiver.http.post(url, content=body, headers=signed(name, body)).status_code == 202

    until(lambda: any(map(acknowledged, receivers)), "a receiver to answer")


def stream_leader(team):
    def named():
        with suppress(nats.errors.Error):
            return team.jetstream(lambda js: js.stream_info(STREAM)).cluster.leader

    name = until(named, "the stream to have a leader")
    return next(node for node in team.nodes if node.name == name)


def test_nothing_is_lost_repeated_or_reordered_while_each_part_is_killed(team):
    """Given three NATS nodes, two receivers, and three seats with ten conversations between them,
    when comments pour in through both receivers while one of those, a seat and the stream's leader are each killed,
    then every conversation hears all of its own, once, in order."""
    team.three_nodes()
    receivers, seats = [team.receiver(name) for name in ("r1", "r2")], [team.worker(name) for name in "abc"]
    team.serve(*receivers, *seats)
    owners, each = {number: seats[number % 3] for number in range(1, 11)}, EVENTS // 10
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: owners[number].adopt(ref(number)), owners))
    acknowledged, allowed = [], [0]

    def converse(number):
        for count in range(each):
            until(lambda: count < allowed[0], "the next fault", 300)  # noqa: B023
            deliver(receivers[:: 1 if count % 2 else -1], comment(f"{number}-{count}", number))
            acknowledged.append(count)

    def in_the_thick_of(quarter):
        allowed[0] = each * quarter // 4
        until(lambda: len(acknowledged) >= EVENTS * (quarter - 0.6) / 4, "the comments to flow", 120)

    with ThreadPoolExecutor(len(owners)) as pool:
        talks = [pool.submit(converse, number) for number in owners]
        try:
            for quarter, victim in enumerate((receivers[0], seats[0]), 1):
                in_the_thick_of(quarter)
                victim.stop(signal.SIGKILL)
                team.serve(victim)
            leader = stream_leader(team)
            in_the_thick_of(3)
            leader.kill()
            assert stream_leader(team) is not leader
        finally:
            allowed[0] = each
    assert [talk.result() for talk in talks] == [None] * len(owners)
    for number, seat in owners.items():
        until(lambda: len(seat.heard(ref(number))) >= each, f"all of {ref(number)}", 120)  # noqa: B023
        assert seat.heard(ref(number)) == [f"{number}-{count}" for count in range(each)]
    diagnosis = seats[1].run("doctor", status=None).stdout
    assert "copies: 3" in diagnosis
    assert f"the node {leader.name} is down" in diagnosis


def test_each_labelled_issue_gets_exactly_one_agent(team):
    """Given three seats that could each take any of them, when many issues are labelled at once,
    then there is one agent for each, over all three tmux servers."""
    team.three_nodes()
    seats, numbers = [team.worker(name) for name in "abc"], range(1, ISSUES + 1)
    team.serve(*seats)
    with ThreadPoolExecutor(8) as pool:
        hooks = [issue("labeled", number, label="agent") for number in numbers]
        list(pool.map(lambda at: seats[at % 3].post(hooks[at]), range(ISSUES)))
    until(lambda: all(seat.log.count("(labeled): ") >= ISSUES for seat in seats), "every seat to decide", 120)
    until(lambda: all(any(seat.prompts(ref(n)) for seat in seats) for n in numbers), "every agent's brief", 300)
    owned = [[record["workItem"]["ref"] for record in seat.json("sessions", "list")] for seat in seats]
    print("agents on each seat:", [len(refs) for refs in owned])
    assert sorted(ref for refs in owned for ref in refs) == sorted(map(ref, numbers))
    for seat, refs in zip(seats, owned, strict=True):
        assert seat.tmux.run("list-sessions", "-F", "#{session_name}").count("repo") == len(refs)
