"""Which seats are in the cluster: each one's identity and latest heartbeat."""

import re
import secrets
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from registry import Ref, Repo
from router import clock
from router.cluster.jetstream import SEATS, NatsSession, values_of
from router.config.settings import SEAT_NAME
from router.storage import Inbox, KVTable, codec

HEARTBEAT_EVERY = 10.0
Row = dict[str, Any]  # JSON built by `operations.seats`


class SeatIdentity(NamedTuple):
    name: str
    id: str  # made once for each state folder: two machines that share a name must not share consumers or claims

    @classmethod
    def of(cls, name: str, inbox: Inbox) -> "SeatIdentity":
        table = KVTable(inbox.db, "seat id", str)
        with inbox.db.transaction():
            if not (known := table.get("")):
                table.put("", known := secrets.token_hex(6))
        return cls(name, known)


class Heartbeat(Struct, frozen=True):
    name: str
    id: str
    at: float
    repos: tuple[Repo, ...] = ()  # those that it follows
    facts: Row = {}
    conversations: list[tuple[Ref, Row]] = []  # each with the ref of its record
    left: bool = False  # the seat shut down cleanly

    @property
    def online(self) -> bool:
        return not self.left and clock.now() - self.at < 3 * HEARTBEAT_EVERY


async def announce(session: NatsSession, heartbeat: Heartbeat) -> None:
    """Store the heartbeat, with only as many conversations as fit in one message."""
    while len(body := codec.encode(heartbeat)) > session.client.max_payload and heartbeat.conversations:
        heartbeat = replace(heartbeat, conversations=heartbeat.conversations[: len(heartbeat.conversations) // 2])
    await session.seats.put(heartbeat.name, body)


async def is_known(session: NatsSession, name: str) -> bool:
    return bool(re.fullmatch(SEAT_NAME, name) and await values_of(session.seats, [name]))


async def heartbeats(session: NatsSession) -> list[Heartbeat]:
    """Return every seat's latest heartbeat, sorted by name."""
    info = await session.js.stream_info(f"KV_{SEATS}", subjects_filter=f"$KV.{SEATS}.*")
    names = sorted(subject.rpartition(".")[2] for subject in info.state.subjects or ())
    return [codec.decode(value, Heartbeat) for value in await values_of(session.seats, names)]
