"""Who the seats are: what each last said of itself."""

import re
import secrets
import time
from typing import Any, NamedTuple

from msgspec import Struct

from registry import Repo
from router.config.settings import SEAT_NAME
from router.inbox import Inbox, Shelf, codec
from router.seats.layout import SEATS, Session, value_of

BEAT_EVERY = 10.0


class Identity(NamedTuple):
    name: str
    id: str  # made once for each state folder: two machines that share a name must not share consumers or claims

    @classmethod
    def of(cls, name: str, inbox: Inbox) -> "Identity":
        shelf = Shelf(inbox.db, "seat id", str)
        with inbox.db.transaction():
            if not (known := shelf.get("")):
                shelf.put("", known := secrets.token_hex(6))
        return cls(name, known)


class Beat(Struct, frozen=True, kw_only=True):
    name: str
    id: str
    at: float
    repos: tuple[Repo, ...] = ()  # those that it follows
    facts: dict[str, Any] = {}
    left: bool = False  # it stopped, and said so

    @property
    def online(self) -> bool:
        return not self.left and time.time() - self.at < 3 * BEAT_EVERY


def is_name(text: str) -> bool:
    return bool(re.fullmatch(SEAT_NAME, text))


async def announce(session: Session, beat: Beat) -> None:
    await session.seats.put(f"beat.{beat.name}", codec.encode(beat))


async def beat_of(session: Session, name: str) -> Beat | None:
    value = await value_of(session.seats, f"beat.{name}")
    return codec.decode(value, Beat) if value else None


async def beats(session: Session) -> list[Beat]:
    found = [codec.decode(value, Beat) for value in await session.values(SEATS, "beat.*")]
    return sorted(found, key=lambda beat: beat.name)
