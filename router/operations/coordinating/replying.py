"""`reply`."""

from router.errors import RouterError
from router.operations.console import threads
from router.operations.coordinating.verbs import Answer, Call, Verb


class Reply(Verb, frozen=True):
    """Answer the person who writes to you from the console's chat. They do not see your pane. At most 16 KiB."""

    tool = "reply"
    open_to_tester = True

    text: str

    def answer(self, call: Call) -> Answer:
        if not call.caller:
            raise RouterError("only the agent of a thread can reply, from its own pane")
        threads.reply(call.seat, call.caller.ref, self.text)
        return {"replied": True}
