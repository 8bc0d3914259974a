"""One seat asks another to run a verb, by NATS's request and reply. Nothing is queued for a seat that is away."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from nats.aio.msg import Msg
from nats.errors import MaxPayloadError, NoRespondersError

from registry import StoreError
from router.cluster.jetstream import NatsSession
from router.errors import RouterError

log = logging.getLogger(__name__)

Verbs = Mapping[str, Callable[[bytes], bytes]]
AWAKE_TIMEOUT = 10.0
_FAILED, _AWAKE = "Router-Failed", "awake"


async def require_awake(session: NatsSession, seat: str, timeout: float) -> None:
    """Raise RouterError unless the seat answers now.

    NATS takes minutes to notice a frozen seat, and a request sent meanwhile would run when the seat wakes.
    """
    try:
        await session.client.request(f"router.seats.{seat}.{_AWAKE}", b"", min(timeout, AWAKE_TIMEOUT))
    except (NoRespondersError, TimeoutError):
        raise RouterError(f"the seat {seat} is away") from None


async def ask(session: NatsSession, seat: str, verb: str, request: bytes, timeout: float) -> bytes:
    try:
        reply = await session.client.request(f"router.seats.{seat}.{verb}", request, timeout)
    except NoRespondersError:
        raise RouterError(f"the seat {seat} is away") from None
    except MaxPayloadError:
        raise RouterError(f"the request is over NATS's limit of {session.client.max_payload} bytes") from None
    except TimeoutError:
        raise RouterError(f"the seat {seat} did not answer in {timeout:g} s; it may act when it wakes") from None
    if _FAILED in (reply.headers or {}):
        raise RouterError(f"on the seat {seat}: {reply.data.decode(errors='replace')}")
    return reply.data


async def answer(session: NatsSession, seat: str, verbs: Verbs) -> None:
    """Answer the other seats' requests until cancelled. A slow verb holds up no other."""
    requests = await session.client.subscribe(f"router.seats.{seat}.*", queue=seat)  # if two share a name, one acts
    try:
        async with asyncio.TaskGroup() as group:
            async for message in requests.messages:
                group.create_task(_reply(session, message, verbs))
    finally:
        await session.unsubscribe(requests)


async def _reply(session: NatsSession, message: Msg, verbs: Verbs) -> None:
    failed, body = await asyncio.to_thread(_run, verbs, message.subject.rpartition(".")[2], message.data)
    if len(body) > session.client.max_payload:
        failed, body = True, f"the answer is over NATS's limit of {session.client.max_payload} bytes".encode()
    if message.reply and not session.client.is_closed:
        await session.client.publish(message.reply, body, headers={_FAILED: "1"} if failed else None)


def _run(verbs: Verbs, verb: str, request: bytes) -> tuple[bool, bytes]:
    """Run a verb. Return whether it failed, and its answer or the error's text."""
    if verb == _AWAKE:
        return False, b""
    if verb not in verbs:
        return True, f"its router does not know the verb {verb}".encode()
    try:
        return False, verbs[verb](request)
    except (RouterError, StoreError) as error:
        return True, str(error)[:1000].encode(errors="replace")
    except Exception as error:  # a bug of ours must cost one call, not the seat
        log.exception("the router failed on a call from another seat")
        return True, f"the router failed on it: {error!r:.1000}".encode()
