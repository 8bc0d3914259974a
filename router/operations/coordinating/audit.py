"""One line in `audit.jsonl` for each call that came as far as a preview."""

import json
import os
from typing import Literal

from msgspec import Struct

from registry import Ref
from registry.records import timestamp
from router.errors import StorageError
from router.operations.coordinating.verbs import Answer
from router.wiring import Seat

MAX_BYTES = 8 << 20  # then the file is set aside, in place of the one before


class Outcome(Struct, frozen=True, omit_defaults=True):
    result: Literal["done", "failed", "denied", "expired", "cancelled"]
    reason: str = ""
    answer: Answer = {}

    def as_json(self) -> Answer:
        return {"result": self.result, "reason": self.reason or None, "answer": self.answer or None}


CUT_SHORT = Outcome("failed", "it was cut short, and may be partly done")


def write(seat: Seat, verb: str, caller: Ref | None, preview: str, outcome: Outcome, approval: str = "") -> None:
    """The caller holds a transaction of the inbox, so no two processes set the file aside at once."""
    who = {"at": timestamp(), "caller": str(caller) if caller else None, "verb": verb, "approval": approval or None}
    line = json.dumps(who | outcome.as_json() | {"preview": preview})
    path = seat.home.state / "audit.jsonl"
    try:
        if path.exists() and path.stat().st_size >= MAX_BYTES:
            path.replace(f"{path}.1")
        with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{line}\n".encode())
    except OSError as error:
        raise StorageError(f"the call's result is `{outcome.result}`, but {path} cannot be written: {error}") from None
