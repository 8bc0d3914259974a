"""An event as a message in the stream. One that is too large for a message waits in the object store."""

import asyncio
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg
from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import NotFoundError

from registry import RefError, Repo
from router.events import Event, digest
from router.inbox import codec
from router.seats.layout import Session, subject_of

HEADROOM = 2048  # the server's limit counts the headers too
LARGE_TIMEOUT = 300
_ID, _AT, _LATE, _OBJECT = "Nats-Msg-Id", "Router-Received-At", "Router-Late", "Router-Object"


class Arrival(NamedTuple):
    event: Event
    at: float  # when its receiver accepted it
    late: bool  # NATS had been away, so another receiver may yet bring an earlier one


def is_large(session: Session, body: bytes) -> bool:
    return len(body) > session.client.max_payload - HEADROOM


async def publish(session: Session, repo: Repo, key: str, body: bytes, at: float, late: bool) -> int:
    """Returns the message's number in the stream."""
    headers = {_ID: key, _AT: repr(at)} | ({_LATE: "1"} if late else {})
    if is_large(session, body):
        room = session.client.max_payload - HEADROOM
        name = headers[_OBJECT] = digest(key, repr(at))
        await session.large.put(name, body, ObjectMeta(options=ObjectMetaOptions(max_chunk_size=min(room, 1 << 17))))
        body = b""
    return (await session.js.publish(subject_of(repo), body, headers=headers)).seq


async def unpack(session: Session, message: Msg) -> Arrival:
    """What cannot be read becomes an event that says so, and holds up nothing."""
    headers, stored_at = message.headers or {}, message.metadata.timestamp.timestamp()
    try:
        event = codec.decode(await _body(session, message, headers.get(_OBJECT)), Event)
        return Arrival(event, float(headers.get(_AT, stored_at)), _LATE in headers)
    except (msgspec.DecodeError, RefError, ValueError, NotFoundError) as error:
        key = f"cluster/unreadable/{message.metadata.sequence.stream}"
        reason = f"the message {headers.get(_ID, '')[:200]!r} from the cluster cannot be read: {error}"
        return Arrival(Event(key=key, kind="ignored", reason=reason), stored_at, False)


async def _body(session: Session, message: Msg, name: str | None) -> bytes:
    if not name:
        return message.data
    return (await asyncio.wait_for(session.large.get(name), LARGE_TIMEOUT)).data or b""
