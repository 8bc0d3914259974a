"""`notify` and `reply`: what an agent says to a person."""

import math
import secrets
from typing import Annotated

from msgspec import Meta

from router import clock
from router.app import App
from router.coordinator import verbs
from router.coordinator.verbs import Answer, Call, Verb
from router.errors import RouterError
from router.operations import threads
from router.operations.dispatching import DISPATCH_TIMEOUT
from router.storage import Inbox, KVTable

RATE_LIMIT, RATE_WINDOW = 5, 60.0  # notices from one caller, in so many seconds


class NotifyHuman(Verb, frozen=True):
    """Tell the human something that cannot wait until they look. At most 5 a minute."""

    tool = "notify"
    open_to_tester = True

    message: Annotated[str, Meta(max_length=1000)]

    def answer(self, call: Call) -> Answer:
        app, text = call.app, verbs.checked_message(self.message)
        ref = call.caller.ref if call.caller else None
        with app.inbox.db.transaction():
            _check_rate_limit(app.inbox, ref.key if ref else "")
            app.notices.tell(f"notify/{secrets.token_hex(6)}", ref, f"{ref} says: {text}" if ref else text)
        send_notices(app)
        return {"notified": True}


class ReplyInChat(Verb, frozen=True):
    """Answer the person who writes to you from the console's chat. They do not see your pane. At most 16 KiB."""

    tool = "reply"
    open_to_tester = True

    text: str

    def answer(self, call: Call) -> Answer:
        if not call.caller:
            raise RouterError("only the agent of a thread can reply, from its own pane")
        threads.reply(call.app, call.caller.ref, self.text)
        return {"replied": True}


def send_notices(app: App) -> None:
    """Send the queued notices now, unless this process is `serve`, whose dispatcher sends them anyway."""
    if not app.serving:
        app.dispatcher.drain(DISPATCH_TIMEOUT)


def _check_rate_limit(inbox: Inbox, sender: str) -> None:
    """Count one notice from the sender, or raise RouterError if it has sent too many."""
    table, now = KVTable(inbox.db, "notified", list[float]), clock.now()
    recent = [at for at in table.get(sender) or () if 0 <= now - at < RATE_WINDOW]
    if len(recent) >= RATE_LIMIT:
        raise RouterError(
            f"at most {RATE_LIMIT} notices a minute; try again in {math.ceil(recent[0] + RATE_WINDOW - now)} s"
        )
    table.put(sender, [*recent, now])
