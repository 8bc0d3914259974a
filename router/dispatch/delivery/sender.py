"""Gets one prompt into an agent: as an argument when it has to be started, and otherwise by a paste."""

import secrets
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from registry import Record, Session
from router.dispatch.delivery import prompts
from router.dispatch.delivery.instructions import Instructions
from router.dispatch.delivery.listening import Listening
from router.dispatch.delivery.panes import Panes
from router.dispatch.lifecycle.agents import CONFIRM_WITHIN, Agent, Agents
from router.dispatch.lifecycle.launcher import AT_LAUNCH, Launcher
from router.dispatch.lifecycle.runs import Runs
from router.dispatch.notices import Notices
from router.errors import Wait
from router.inbox import Delivery
from router.inbox.deliveries import Deliveries
from router.terminal import Pane, Terminal

CAUTIOUS_SETTLE = 0.3


class Heard(NamedTuple):
    agent: Agent | None  # None if it has exited since
    process: str = ""


@dataclass(frozen=True)
class Sender:
    queue: Deliveries
    terminal: Terminal
    runs: Runs
    agents: Agents
    panes: Panes
    launcher: Launcher
    listening: Listening
    instructions: Instructions
    notices: Notices

    def send(self, record: Record, session: Session, batch: Sequence[Delivery]) -> Heard | None:
        """Take the next step, or raise Wait. None means that the batch has to be made up again."""
        with self.runs.lock(session.binding.stamp) if session.binding else nullcontext():
            harness, head = self.agents.harness_of(record, session), batch[0]
            found = self.panes.find(record, session, harness, start=any(delivery.brief for delivery in batch))
            if not found and not head.prompt:
                self.launcher.launch(record, session, harness, batch)
                raise Wait("its agent is starting", soon=True)
            if not found:
                return self._recover(session, batch)
            pane, process = found
            sent = head.prompt and (head.run == AT_LAUNCH or pane.receipt == f"{head.prompt}.sent")
            if head.prompt and head.run not in (AT_LAUNCH, process):
                return self._recover(session, batch)
            agent = self.agents.look(record, session, pane)
            if sent:
                self.terminal.require_read(pane)
                self._require_confirmation(agent, head.prompt)
            elif prompts.says_nothing(batch):
                self.listening.require(agent, batch)
            else:
                self._paste(record, session, agent, batch, process)
            return Heard(agent, process)

    def note(self, record: Record, session: Session, heard: Heard) -> None:
        """Within the transaction that finishes the deliveries."""
        if not session.binding:
            return
        with self.runs.changing(session.binding.stamp, record.ref, session.ref) as run:
            run.starts = 0
            if heard.agent and run.prompt:
                run.note = run.reminder = ""
                self.instructions.note(session, heard.agent.activity, heard.process, run.sent_at)

    def _recover(self, session: Session, batch: Sequence[Delivery]) -> Heard | None:
        """The agent that this prompt was on its way to has exited."""
        known = self.runs.activity(session.binding.stamp) if session.binding else None
        if known and batch[0].prompt in known.taken:
            return Heard(None)
        if batch[0].run == AT_LAUNCH and not (known and known.heard_at):
            self.queue.begin(batch, "", "")
        else:
            self.queue.begin_again(batch)
        return None

    def _paste(self, record: Record, session: Session, agent: Agent, batch: Sequence[Delivery], process: str) -> None:
        prompt_id, pane = batch[0].prompt or secrets.token_hex(5), agent.pane
        self._require_turn(pane, prompt_id)
        self.listening.require(agent, batch)
        text = prompts.compose(prompt_id, batch, self.instructions.are_due(session, agent, process), agent.run.opening)
        with self.runs.changing(pane.stamp, record.ref, session.ref) as run:
            run.prompt, run.sent_at, run.limit_since = prompt_id, time.time(), 0
            run.confirms = run.confirms or bool(agent.activity.taken)
            self.queue.begin(batch, prompt_id, process)
        self.terminal.send(pane, prompt_id, text, agent.harness.settle if agent.harness else CAUTIOUS_SETTLE)
        if run.confirms:
            raise Wait("its agent has not confirmed the prompt yet", soon=True)

    def _require_turn(self, pane: Pane, prompt_id: str) -> None:
        """Two records may share a pane, and its one receipt belongs to the prompt that is in flight there."""
        last = pane.receipt.partition(".")[0]
        if last and last != prompt_id and self.queue.in_flight(last):
            raise Wait("its pane is taking another conversation's prompt", soon=True)

    def _require_confirmation(self, agent: Agent, prompt_id: str) -> None:
        """An unconfirmed prompt is never sent again: the human is told."""
        run = agent.run
        if not run.confirms or prompt_id in agent.activity.taken:
            return
        self.listening.require_untroubled(agent)
        if agent.starting:
            raise Wait("its agent is starting", soon=True)
        if run.trouble or agent.within(CONFIRM_WITHIN, max(run.sent_at, run.trouble_since)):
            raise Wait("its agent has not confirmed the prompt yet", soon=True)
        text = f"The agent of {run.ref} has not confirmed the delivery {prompt_id}; look at {agent.pane.session}"
        self.notices.tell(f"unconfirmed/{prompt_id}", run.ref, text)
