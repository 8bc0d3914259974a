"""`notify`."""

import math
import secrets
import time
from typing import Annotated

from msgspec import Meta

from router.errors import RouterError
from router.inbox import Shelf
from router.operations.coordinating import wording
from router.operations.coordinating.verbs import Answer, Call, Verb
from router.operations.dispatching import PATIENCE
from router.wiring import Seat

MOST, WITHIN = 5, 60.0


class Notify(Verb, frozen=True):
    """Tell the human something that cannot wait until they look. At most 5 a minute."""

    tool = "notify"
    open_to_tester = True

    message: Annotated[str, Meta(max_length=1000)]

    def answer(self, call: Call) -> Answer:
        seat, text = call.seat, wording.message(self.message)
        ref = call.caller.ref if call.caller else None
        with seat.inbox.db.transaction():
            _count(seat, ref.key if ref else "")
            seat.notices.tell(f"notify/{secrets.token_hex(6)}", ref, f"{ref} says: {text}" if ref else text)
        send_notices(seat)
        return {"notified": True}


def send_notices(seat: Seat) -> None:
    """They go out with the dispatcher's chores: those of `serve`, or else ours, now."""
    if not seat.serving:
        seat.dispatcher.drain(PATIENCE)


def _count(seat: Seat, sender: str) -> None:
    shelf, now = Shelf(seat.inbox.db, "notified", list[float]), time.time()
    recent = [at for at in shelf.get(sender) or () if 0 <= now - at < WITHIN]
    if len(recent) >= MOST:
        raise RouterError(f"at most {MOST} notices a minute; try again in {math.ceil(recent[0] + WITHIN - now)} s")
    shelf.put(sender, [*recent, now])
