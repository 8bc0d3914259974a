"""`notify`, `reply` and `open_pull_request`: what an agent says to a person."""

import math
import secrets
from typing import Annotated

from msgspec import Meta

from router import clock
from router.app import App
from router.coordinator import verbs
from router.coordinator.verbs import Answer, Call, Verb
from router.errors import RouterError, UsageError
from router.operations import replies
from router.operations.dispatching import DISPATCH_TIMEOUT
from router.outbound.posts import LONGEST_TITLE
from router.storage import Inbox, KVTable
from router.text import one_line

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


class Reply(Verb, frozen=True):
    """Answer the people you work for, who do not see your terminal. It goes where your latest message came from: the
    issue, the pull request, an inline comment's thread, or the console's chat. Markdown, at most 16 KiB."""

    tool = "reply"
    open_to_tester = True

    text: str
    to: Annotated[str, Meta(max_length=1000, description="The key of the comment to answer, if not the latest")] = ""

    def answer(self, call: Call) -> Answer:
        if not call.caller:
            raise RouterError("only the agent of a work item or a thread can reply, from its own pane")
        result = replies.reply(call.app, call.caller, self.text, self.to)
        if result.state == "pending":
            return {
                "replied": True,
                "queued": "The forge has not taken it yet. The router keeps trying: do not repeat it.",
            }
        return {"replied": True} | ({"url": result.url} if result.url else {})


class OpenPullRequest(Verb, frozen=True):
    """Open the pull request for your branch, which you must have pushed. It gets the right base, is linked to your
    work item, and closes the issue when it is merged. A second call returns the same one."""

    tool = "open_pull_request"

    title: Annotated[str, Meta(max_length=LONGEST_TITLE)]
    body: Annotated[str, Meta(max_length=60_000)] = ""
    draft: bool = False

    def answer(self, call: Call) -> Answer:
        if not call.caller:
            raise RouterError("only the agent of a work item can open its pull request, from its own pane")
        if not (title := one_line(self.title)):
            raise UsageError("`title` is empty")
        ref, url = replies.open_pull(call.app, call.caller, title, self.body, self.draft)
        return {"ref": str(ref), "url": url}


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
