"""Connects to one of the configured servers, with the credentials and TLS that the config names."""

import random
import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from nats.aio.client import Client, RawCredentials
from nats.errors import Error as NatsError

from router.config.settings import Cluster
from router.errors import ConfigError
from router.seats.layout import TIMEOUT

FAULTS = (NatsError, OSError)  # time-outs and TLS errors are among the latter
PING_EVERY = 10
_ADVICE = {
    "Authorization Violation": "check the user and the secret under [cluster]",
    "no suitable peers": "all three nodes must be up for the first start",
}


async def dial(settings: Cluster, on_close: Callable[[], Awaitable[None]]) -> Client:
    """The client does not reconnect, since it would then send what it had buffered after we gave up on it."""
    options = _credentials(settings) | {"tls": _tls(settings), "name": f"router {settings.seat}"}
    options |= {"connect_timeout": TIMEOUT, "ping_interval": PING_EVERY, "flush_timeout": 5 * TIMEOUT}
    options |= {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "closed_cb": on_close}
    *others, last = random.sample(settings.url, len(settings.url))
    for url in others:
        try:
            return await _connect(url, options)
        except FAULTS:
            continue
    return await _connect(last, options)


def in_words(error: BaseException) -> str:
    words = str(error).removeprefix("nats: ") or "it did not answer in time"
    return next((f"{words}; {advice}" for sign, advice in _ADVICE.items() if sign in words), words)


async def _connect(url: str, options: dict[str, Any]) -> Client:
    client, faults = Client(), deque[Exception](maxlen=1)

    async def note(error: Exception) -> None:
        faults.append(error)

    try:
        await client.connect(url, error_cb=note, **options)
    except FAULTS as error:
        # The cause, rather than "no servers available", or the reset that closing a refused connection may add.
        cause = faults[0] if faults else error
        await client.close()
        raise cause from None
    return client


def _credentials(settings: Cluster) -> dict[str, Any]:
    if settings.creds_file:
        return {"user_credentials": _read_creds(settings.creds_file)}
    if settings.user:
        return {"user": settings.user, "password": settings.secret()}
    return {"token": settings.secret()}


def _read_creds(file: Path) -> RawCredentials:
    """Read here, since the client takes CRLF for part of the key, and loops for good on a file that has none."""
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    text = "".join(f"{line}\n" for line in lines)
    if not re.search(r"BEGIN NATS USER JWT-*\n[\w.-]+\n.*BEGIN USER NKEY SEED-*\nSU[A-Z2-7]{56}\n", text, re.DOTALL):
        raise ConfigError(f"{file} is not a NATS credentials file")
    return RawCredentials(text)


def _tls(settings: Cluster) -> ssl.SSLContext | None:
    if not (settings.ca_file or settings.cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise ConfigError(f"cluster.ca_file, cert_file or key_file cannot be used: {error}") from None
    return context
