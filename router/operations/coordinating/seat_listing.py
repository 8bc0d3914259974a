"""`list_seats`."""

from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import asdict

from router.operations.coordinating import peers
from router.operations.coordinating.verbs import Answer, Arguments, Call, Verb

_SAME = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "macos": "darwin"}


class Filters(Arguments, frozen=True):
    name: str | None = None
    os: Annotated[str, Meta(description="Such as linux or darwin")] | None = None
    arch: Annotated[str, Meta(description="Such as x86_64 or aarch64")] | None = None
    harness: str | None = None
    labels: Annotated[list[str], Meta(description="It has all of these")] | None = None

    def admit(self, seat: Answer) -> bool:
        facts = [
            (self.name, [seat["name"]]),
            (self.os, [seat["os"]]),
            (self.arch, [seat["arch"]]),
            (self.harness, seat["harnesses"]),
        ]
        has_labels = all(_is_among(label, seat["labels"]) for label in self.labels or ())
        return has_labels and all(_is_among(wish, has) for wish, has in facts if wish)


class ListSeats(Verb, Filters, frozen=True):
    """The seats that can take a child, with their OS, architecture, harnesses, load and labels. Give filters flat or
    under `filters`, which wins."""

    tool = "list_seats"
    read_only = True

    filters: Filters = field(default_factory=Filters)
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    include_addresses: bool = False

    def answer(self, call: Call) -> Answer:
        nested = asdict(self.filters)
        wanted = Filters(**{key: getattr(self, key) if value is None else value for key, value in nested.items()})
        found = sorted(filter(wanted.admit, peers.facts(call.seat)), key=lambda seat: seat["name"])
        hidden = () if self.include_addresses else ("addresses",)
        seats = [{key: fact for key, fact in seat.items() if key not in hidden} for seat in found[: self.limit]]
        return {"seats": seats, "truncated": len(found) > self.limit}


def _is_among(wish: str, words: list[str]) -> bool:
    return _plain(wish) in map(_plain, words)


def _plain(word: str) -> str:
    word = word.strip().lower()
    return _SAME.get(word, word)
