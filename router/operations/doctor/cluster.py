"""Whether this seat can reach its cluster, and how the cluster stands."""

from collections.abc import Iterator
from contextlib import closing

from router.operations.doctor.findings import Finding, Patient, fault, note, ok
from router.wiring import Seat


def cluster(patient: Patient) -> Iterator[Finding]:
    outbound = patient.inbox.journal.outbound(1) if patient.inbox else []
    if not patient.config.cluster:
        if outbound:
            yield fault("events wait for NATS, and the config has no [cluster]", "put it back until they have gone")
        return
    with closing(Seat(patient.home)) as seat:
        yield from _membership(seat)
    if outbound:
        yield note(f"events wait here for NATS, from {outbound[0].key} on", "`router serve` sends them")


def _membership(seat: Seat) -> Iterator[Finding]:
    assert seat.cluster
    from router.seats.link import Away

    me = seat.cluster.me
    try:
        health, beats = seat.cluster.health(), seat.cluster.seats()
    except Away as away:
        yield fault(str(away), "see that nats-server runs with JetStream, and that [cluster] has its URL and secrets")
        return
    online = sum(beat.online for beat in beats)
    yield ok(f"NATS {health.version} as {me.name}; seats online: {online} of {len(beats)}; copies: {health.copies}")
    for node in health.lagging:
        yield note(f"the node {node} is down or behind", "bring it back: the stream stops if another one fails")
    if any(beat.name == me.name and beat.id != me.id and beat.online for beat in beats):
        yield fault(f"another machine is online as {me.name}", "give each its own cluster.seat")
