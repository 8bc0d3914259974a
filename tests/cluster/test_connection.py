import asyncio
import socket
import struct
from unittest.mock import AsyncMock

import pytest
from nats.js.errors import BadRequestError

from router.cluster.connection import FAULTS, describe_error, dial
from router.config.settings import Cluster


async def refuse_and_reset(reader, writer):
    """As nats-server does now and then, when it closes with our PING unread."""
    writer.write(b'INFO {"auth_required": true}\r\n')
    await reader.readuntil(b"PING\r\n")
    writer.write(b"-ERR 'Authorization Violation'\r\n")
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


def test_a_reset_after_a_refusal_does_not_hide_its_cause():
    async def run():
        async with await asyncio.start_server(refuse_and_reset, "127.0.0.1", 0) as server:
            url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await dial(Cluster(url=(url,), seat="front"), AsyncMock())

    with pytest.raises(FAULTS, match="Authorization Violation"):
        asyncio.run(run())


def test_a_first_start_with_a_node_missing_says_what_to_do():
    refusal = BadRequestError(code=400, err_code=10005, description="no suitable peers for placement")
    assert "all three nodes must be up" in describe_error(refusal)
