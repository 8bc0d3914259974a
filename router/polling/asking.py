"""Asks a forge while events wait in line: briefly, and not at all for a while after it has failed."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from router.config import Config
from router.errors import ConfigError
from router.events import Event
from router.forges.building import Origin
from router.inbox import Database
from router.polling.errors import ForgeError

if TYPE_CHECKING:
    from router.polling.readers.contract import Reader
    from router.polling.transport import Transport

T = TypeVar("T")

PATIENCE = 4.0  # seconds for all that is asked about one event
REST = 30.0

log = logging.getLogger(__name__)


class Asker:
    def __init__(self, config: Config, db: Database) -> None:
        self._config, self._db = config, db
        self._transports: dict[str, Transport] = {}
        self._resting: dict[str, float] = {}
        self._deadline = 0.0

    def close(self) -> None:
        while self._transports:
            self._transports.popitem()[1].close()

    def begin(self) -> None:
        self._deadline = time.monotonic() + PATIENCE

    def can_ask(self, event: Event) -> bool:
        name = self._forge_name(event)
        if name not in self._config.forges or time.monotonic() < self._resting.get(name, 0):
            return False
        with suppress(ConfigError):
            return name in self._transports or bool(self._config.forges[name].token())
        return False

    def ask(self, event: Event, question: Callable[[Reader], T]) -> T | None:
        """None if the event's forge cannot be asked, or gives no answer."""
        repo, name = event.ref.repo if event.ref else event.repo, self._forge_name(event)
        if not (repo and self.can_ask(event)):
            return None
        try:
            return question(self._reader(Origin(name, repo, event.repo_id)))
        except ForgeError as error:
            log.info("event %s goes without a look-up: %s", event.key, error, extra={"key": event.key})
            if error.status in (0, 401) or error.status >= 500:
                self._resting[name] = time.monotonic() + REST
                self.close()  # the token is read again
            return None

    def _forge_name(self, event: Event) -> str:
        repo = event.ref.repo if event.ref else event.repo
        return event.forge or (repo and self._config.forge_name(repo)) or ""

    def _reader(self, origin: Origin) -> Reader:
        # A seat without a token never pays for loading httpx.
        from router.polling.api import Api
        from router.polling.readers import reader_for
        from router.polling.state import State
        from router.polling.transport import Transport

        name = origin.forge
        if name not in self._transports:
            self._transports[name] = Transport(name, self._config.forges[name], State(self._db).limits)
        self._transports[name].deadline = self._deadline
        return reader_for(Api(self._transports[name]), origin)
