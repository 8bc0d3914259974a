"""Ports for servers that a test starts later, or stops and starts again."""

import os
import socket
import sys
from collections import deque

_KEPT = 100  # more than any one test asks for
_held = deque()


def free_port():
    """A loopback port that the system gives to nobody else, be it another test's server or an outgoing connection.

    It stays bound, and never listens. Linux lets a server with SO_REUSEADDR listen beside that; elsewhere it is let go.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform == "linux":
            _held.append(holder.detach())
    if len(_held) > _KEPT:
        os.close(_held.popleft())
    return port
