"""`notify` and `reply`: what an agent says to a person."""

import math
import secrets
import time
from typing import Annotated

from msgspec import Meta

from router.app import App
from router.coordinator import verbs
from router.coordinator.verbs import Answer, Call, Verb
from router.errors import RouterError
from router.operations import threads
from router.operations.dispatching import DISPATCH_TIMEOUT
from router.storage import KVTable

# `notify`.

MOST, WITHIN = 5, 60.0


class NotifyHuman(Verb, frozen=True):
    """Tell the human something that cannot wait until they look. At most 5 a minute."""

    tool = "notify"
    open_to_tester = True

    message: Annotated[str, Meta(max_length=1000)]

    def answer(self, call: Call) -> Answer:
        app, text = call.app, verbs.checked_message(self.message)
        ref = call.caller.ref if call.caller else None
        with app.inbox.db.transaction():
            _count(app, ref.key if ref else "")
            app.notices.tell(f"notify/{secrets.token_hex(6)}", ref, f"{ref} says: {text}" if ref else text)
        send_notices(app)
        return {"notified": True}


def send_notices(app: App) -> None:
    """They go out with the dispatcher's chores: those of `serve`, or else ours, now."""
    if not app.serving:
        app.dispatcher.drain(DISPATCH_TIMEOUT)


def _count(app: App, sender: str) -> None:
    table, now = KVTable(app.inbox.db, "notified", list[float]), time.time()
    recent = [at for at in table.get(sender) or () if 0 <= now - at < WITHIN]
    if len(recent) >= MOST:
        raise RouterError(f"at most {MOST} notices a minute; try again in {math.ceil(recent[0] + WITHIN - now)} s")
    table.put(sender, [*recent, now])


# `reply`.


class Reply(Verb, frozen=True):
    """Answer the person who writes to you from the console's chat. They do not see your pane. At most 16 KiB."""

    tool = "reply"
    open_to_tester = True

    text: str

    def answer(self, call: Call) -> Answer:
        if not call.caller:
            raise RouterError("only the agent of a thread can reply, from its own pane")
        threads.reply(call.app, call.caller.ref, self.text)
        return {"replied": True}
