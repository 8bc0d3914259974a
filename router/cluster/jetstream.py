"""The streams and buckets that we keep in JetStream, and how an event is packed as a message.

The first seat to connect creates them. An event that is too large for a message goes into the object store.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import JetStreamContext
from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import APIError, KeyNotFoundError, NotFoundError
from nats.js.kv import KeyValue
from nats.js.object_store import ObjectStore

from registry import Ref, RefError, Repo
from router.events import Event, digest
from router.storage import codec

T = TypeVar("T")


STREAM, LARGE, CLAIMS, SEATS = "router-events", "router-large", "router-claims", "router-seats"
REPLICAS = 3
TIMEOUT = 2.0
_NOT_CLUSTERED = 10074

HEADROOM = 2048  # the server's limit counts the headers too
LARGE_TIMEOUT = 300
_ID, _AT, _LATE, _OBJECT = "Nats-Msg-Id", "Router-Received-At", "Router-Late", "Router-Object"


@dataclass(frozen=True)
class NatsSession:
    """One connection, and the stores as seen through it."""

    client: Client
    js: JetStreamContext
    large: ObjectStore
    claims: KeyValue
    seats: KeyValue
    keep: float  # seconds for which events, and the consumers of seats that are away, are kept

    async def unsubscribe(self, subscription: Subscription | JetStreamContext.PullSubscription) -> None:
        if not self.client.is_closed:
            await subscription.unsubscribe()


class Health(NamedTuple):
    version: str
    copies: int
    lagging: list[str]  # the nodes whose copy is not current


class Arrival(NamedTuple):
    event: Event
    at: float  # when its receiver accepted it
    late: bool  # NATS had been away, so another receiver may yet bring an earlier one


async def health(session: NatsSession) -> Health:
    info, version = await session.js.stream_info(STREAM), session.client.connected_server_version
    replicas = (info.cluster and info.cluster.replicas) or []
    lagging = [replica.name or "?" for replica in replicas if replica.offline or not replica.current]
    return Health(f"{version.major}.{version.minor}.{version.patch}", info.config.num_replicas or 1, lagging)


def open_session(client: Client, keep: float) -> NatsSession:
    """Return handles to the stores, without asking the server.

    After a node dies, each store would answer only once it had a leader again.
    """
    js = client.jetstream(timeout=TIMEOUT)
    # Not `direct`, under which a replica that lags may answer.
    claims, seats = (KeyValue(name, f"KV_{name}", f"$KV.{name}.", js, direct=False) for name in (CLAIMS, SEATS))
    return NatsSession(client, js, ObjectStore(LARGE, f"OBJ_{LARGE}", js), claims, seats, keep)


async def ensure_streams(client: Client, keep: float) -> float:
    """Create the streams and buckets that are missing. Return the seconds for which events are really kept."""
    js = client.jetstream(timeout=TIMEOUT)

    def bucket(name: str, ttl: float = 0) -> Awaitable[KeyValue]:
        return _ensure(
            js.key_value(name), lambda n: js.create_key_value(bucket=name, ttl=ttl, replicas=n, direct=False)
        )

    stream = await _ensure(
        js.stream_info(STREAM),
        lambda n: js.add_stream(name=STREAM, subjects=["router.events.*"], max_age=keep, num_replicas=n),
    )
    keep = stream.config.max_age or 0
    await _ensure(js.object_store(LARGE), lambda n: js.create_object_store(LARGE, ttl=keep, replicas=n))
    await bucket(CLAIMS)
    await bucket(SEATS, keep)
    return keep


async def values_of(store: KeyValue, keys: Sequence[str]) -> list[bytes]:
    """Return the values of those keys that exist.

    It uses no watcher, because a watcher's consumer may be placed on a node that has just died.
    """
    found = []
    for start in range(0, len(keys), 100):
        found += await asyncio.gather(*(_value_of(store, key) for key in keys[start : start + 100]))
    return [value for value in found if value]


def token(name: Repo | Ref) -> str:
    """Return a recognisable form of the name that is valid in a subject, a key or a consumer's name."""
    return f"{re.sub('[^a-z0-9]+', '-', name.key)[-60:]}_{digest(name.key)}"


def subject_of(repo: Repo) -> str:
    return f"router.events.{token(repo)}"


def is_large(session: NatsSession, body: bytes) -> bool:
    return len(body) > session.client.max_payload - HEADROOM


async def publish(session: NatsSession, repo: Repo, key: str, body: bytes, at: float, late: bool) -> int:
    """Publish an event, and return its sequence number in the stream."""
    headers = {_ID: key, _AT: repr(at)} | ({_LATE: "1"} if late else {})
    if is_large(session, body):
        room = session.client.max_payload - HEADROOM
        name = headers[_OBJECT] = digest(key, repr(at))
        await session.large.put(name, body, ObjectMeta(options=ObjectMetaOptions(max_chunk_size=min(room, 1 << 17))))
        body = b""
    return (await session.js.publish(subject_of(repo), body, headers=headers)).seq


async def unpack(session: NatsSession, message: Msg) -> Arrival:
    """Decode a message. An unreadable one becomes an ignored event that says why, so it blocks no others."""
    headers, stored_at = message.headers or {}, message.metadata.timestamp.timestamp()
    try:
        event = codec.decode(await _body(session, message, headers.get(_OBJECT)), Event)
        return Arrival(event, float(headers.get(_AT, stored_at)), _LATE in headers)
    except (msgspec.DecodeError, RefError, ValueError, NotFoundError) as error:
        key = f"cluster/unreadable/{message.metadata.sequence.stream}"
        reason = f"the message {headers.get(_ID, '')[:200]!r} from the cluster cannot be read: {error}"
        return Arrival(Event(key=key, kind="ignored", reason=reason), stored_at, False)


async def _value_of(store: KeyValue, key: str) -> bytes | None:
    try:
        return (await store.get(key)).value
    except KeyNotFoundError:
        return None


async def _ensure(find: Awaitable[T], make: Callable[[int], Awaitable[T]]) -> T:
    try:
        return await find
    except NotFoundError:
        pass
    try:
        return await make(REPLICAS)
    except APIError as error:
        if error.err_code != _NOT_CLUSTERED:
            raise
    return await make(1)


async def _body(session: NatsSession, message: Msg, name: str | None) -> bytes:
    if not name:
        return message.data
    return (await asyncio.wait_for(session.large.get(name), LARGE_TIMEOUT)).data or b""
