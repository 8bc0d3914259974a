"""The `Transport` protocol, which hides how a prompt enters a conversation and how we learn that it did.

A delivery's stored `stage` says which method is called, and the method's `Outcome` says what is stored next:

    queued ── send ──► in-flight ── follow, or recover if the agent has exited ──► Heard: delivered
       ▲                                                                           Pending: as it was
       └────────────────────────────────────────────────────────────────────────── Lost
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from registry import Record, Session
from router.agents.state import Agent
from router.errors import WaitCode
from router.storage import Delivery
from router.storage.deliveries import Evidence, TransportName


class Recipient(NamedTuple):
    """A conversation whose agent is running."""

    record: Record
    session: Session
    agent: Agent
    process: str  # as `stamp:pid`; a prompt is meant for one process


class Heard(NamedTuple):
    """The prompt entered the conversation."""

    evidence: Evidence


class Pending(NamedTuple):
    """The prompt is on its way, and its receipt should come within moments."""

    reason: str
    code: WaitCode = ""


class Lost(NamedTuple):
    """The prompt will not enter any more. Its events go again, in a prompt with a new id."""

    reason: str
    may_have_heard: bool = False


Outcome = Heard | Pending | Lost


class Transport(Protocol):
    """Each method takes one step, and may raise `Wait` when something stands in the way."""

    name: TransportName

    def accepts(self, to: Recipient) -> bool:
        """Return True if this agent's next prompt should go this way."""

    def send(self, to: Recipient, batch: Sequence[Delivery]) -> Outcome:
        """Hand over a new prompt. It is stored with `Deliveries.begin` before the agent can see any of it."""

    def follow(self, to: Recipient, batch: Sequence[Delivery]) -> Outcome:
        """Carry on with a prompt that is in flight to this very process, from wherever it had got to."""

    def recover(self, record: Record, session: Session, batch: Sequence[Delivery]) -> Outcome:
        """Find out what became of a prompt whose process has exited."""
