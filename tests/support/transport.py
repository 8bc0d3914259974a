"""A transport and its agents in memory, for tests of the delivery worker that need no tmux."""

from collections import deque
from contextlib import nullcontext

from router.storage.deliveries import new_prompt_id
from router.transports.base import Heard, Recipient


class MemoryRecipients:
    """One agent for every conversation. `process` is None while it does not run."""

    def __init__(self):
        self.process, self.starts = "agent:0", 0

    def lock(self, session):
        return nullcontext()

    def find(self, record, session, batch):
        return self.process and Recipient(record, session, None, self.process)

    def start(self, record, session, batch):
        self.starts += 1
        self.process = f"agent:{self.starts}"

    def require_ready(self, to, batch):
        pass

    def note_heard(self, record, session, to):
        pass


class MemoryTransport:
    """Each step ends as the next of `outcomes` says, which may be an exception. With none left, the prompt is heard."""

    def __init__(self, queue, name):
        self.queue, self.name, self.available = queue, name, True
        self.outcomes, self.steps, self.sent = deque(), [], []

    def accepts(self, to):
        return self.available

    def send(self, to, batch):
        self.queue.begin(batch, new_prompt_id(), to.process, self.name)
        self.sent.append([delivery.event.text + " (repeat?)" * delivery.repeat for delivery in batch])
        return self._step("send")

    def follow(self, to, batch):
        return self._step("follow")

    def recover(self, record, session, batch):
        return self._step("recover")

    def _step(self, name):
        self.steps.append(name)
        outcome = self.outcomes.popleft() if self.outcomes else Heard("report")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
