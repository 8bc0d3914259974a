"""Gets one prompt into an agent: as an argument when it has to be started, and otherwise by a paste."""

import secrets
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from registry import Record, Session
from router.agents import prompts
from router.agents.instructions import Instructions
from router.agents.launcher import AT_LAUNCH, Launcher
from router.agents.panes import Panes
from router.agents.readiness import Readiness
from router.agents.runs import Runs
from router.agents.state import CONFIRM_WITHIN, Agent, Agents
from router.errors import Wait
from router.harnesses import screens
from router.outbound.notices import Notices
from router.storage import Delivery
from router.storage.deliveries import Deliveries, Evidence
from router.tmux import Keyboard, Pane, TmuxServer, pasting
from router.transports.presence import Presence

CAUTIOUS_SETTLE = 0.3
QUITS_WITHIN = 2.0  # an agent that is on its way out may take a prompt, and drop it
LOST_AFTER = 10.0  # a paste that an empty input box does not show by then is not on its way there

_UNCONFIRMED = "its agent has not confirmed the prompt yet"


class Heard(NamedTuple):
    batch: Sequence[Delivery]
    evidence: Evidence
    agent: Agent | None = None  # None if it has exited since
    process: str = ""


@dataclass(frozen=True)
class Sender:
    queue: Deliveries
    tmux: TmuxServer
    runs: Runs
    agents: Agents
    panes: Panes
    launcher: Launcher
    readiness: Readiness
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
                return self._recover(session, batch, None)
            pane, process = found
            if head.prompt and head.run not in (AT_LAUNCH, process):
                return self._recover(session, batch, pane)
            agent, prompt_id = self.agents.look(record, session, pane), head.prompt or secrets.token_hex(5)
            if head.prompt and (head.run == AT_LAUNCH or prompt_id in agent.activity.taken):
                return self._confirm(agent, batch, prompt_id, process)
            if prompts.says_nothing(batch):
                self.readiness.require(agent, batch)
                return Heard(batch, "", agent, process)
            submitted = self._paste(record, session, agent, batch, prompt_id, process)
            return self._confirm(submitted, batch, prompt_id, process) if submitted else None

    def note(self, record: Record, session: Session, heard: Heard) -> None:
        """Within the transaction that finishes the deliveries."""
        self.queue.note_evidence(heard.batch, heard.evidence)
        if not session.binding:
            return
        with self.runs.changing(session.binding.stamp, record.ref, session.ref) as run:
            run.starts = 0
            if heard.agent and run.prompt:
                run.note = run.reminder = ""
                self.instructions.note(session, heard.agent.activity, heard.process, run.sent_at)

    def _recover(self, session: Session, batch: Sequence[Delivery], pane: Pane | None) -> Heard | None:
        """Settle a prompt whose agent has exited: it was heard, or it goes again. `pane` is given if that lives on."""
        head, stamp = batch[0], session.binding.stamp if session.binding else ""
        known, run = self.runs.activity(stamp), self.runs.get(stamp)
        if head.prompt in known.taken and not (run and run.in_box and known.state == "working"):
            return Heard(batch, "report")
        never_started = head.run == AT_LAUNCH and not known.heard_at
        never_typed = pane and head.run.startswith(f"{pane.stamp}:") and not _has_begun(pane, head.prompt)
        self._again(batch, may_have_heard=not (never_started or never_typed))
        return None

    def _again(self, batch: Sequence[Delivery], may_have_heard: bool) -> None:
        """Put the batch back in line, for a new prompt."""
        if may_have_heard:
            self.queue.begin_again(batch)
        else:
            self.queue.begin(batch, "", "")

    def _paste(
        self, record: Record, session: Session, agent: Agent, batch: Sequence[Delivery], prompt_id: str, process: str
    ) -> Agent | None:
        """Paste and submit the prompt, from wherever it had got to. Return the agent, or None if it was lost."""
        pane, run, keyboard = agent.pane, agent.run, Keyboard.of(agent.pane)
        begun, sent = _has_begun(pane, prompt_id), pane.receipt == f"{prompt_id}.sent"
        in_box = run.in_box if begun else agent.has_box
        presence = Presence(self.tmux, agent, session.binding.program if session.binding else "", process, in_box)
        if not begun:
            self._require_free(agent, batch, prompt_id, presence, keyboard)
            instructs = self.instructions.are_due(session, agent, process)
            with self.runs.changing(pane.stamp, record.ref, session.ref) as run:
                run.prompt, run.sent_at, run.limit_since = prompt_id, time.time(), 0
                run.instructs, run.in_box, run.line_mode = instructs, in_box, keyboard.line_mode
                run.read_before = {} if in_box or keyboard.relay else keyboard.read_counts()
                run.confirms = run.confirms or bool(agent.activity.taken)
                self.queue.begin(batch, prompt_id, process)
        elif not sent and in_box and _box_is_empty(agent):  # a person has erased it, or sent it
            self._again(batch, may_have_heard=not run.confirms)
            return None
        elif not sent and not in_box:
            self.readiness.require_untroubled(agent)
        text = prompts.compose(prompt_id, batch, run.instructs, run.opening)
        settle = agent.harness.settle if agent.harness else CAUTIOUS_SETTLE
        at_once = keyboard.alone and not (begun or in_box or settle)
        check = None if at_once else presence.require_still
        try:
            self.tmux.send(pane, prompt_id, text, settle, keyboard=keyboard, check=check, read_before=run.read_before)
        except pasting.Refused:
            self._again(batch, may_have_heard=False)
            raise
        except pasting.Flushed as lost:
            self._again(batch, may_have_heard=lost.partly_read)
            return None
        if (in_box or run.confirms) and not sent:
            with self.runs.changing(pane.stamp, record.ref, session.ref) as run:
                run.sent_at, run.read_before = time.time(), {}
        return agent if sent else replace(agent, run=run, now=time.time())

    def _require_free(
        self, agent: Agent, batch: Sequence[Delivery], prompt_id: str, presence: Presence, keyboard: Keyboard
    ) -> None:
        """Raise Wait unless a paste can begin. This comes before the prompt is stored, as only then is it in flight."""
        self._require_turn(agent.pane, prompt_id)
        if agent.in_use and not agent.has_box:
            presence.require(keyboard)  # what looks like a draft may be a shell's prompt
        self.readiness.require(agent, batch)
        if obstacle := pasting.obstacle(agent.pane):
            raise Wait(obstacle, soon=True)
        presence.require(keyboard)

    def _require_turn(self, pane: Pane, prompt_id: str) -> None:
        """Two records may share a pane, and its one receipt belongs to the prompt that is in flight there."""
        last = pane.receipt.partition(".")[0]
        if last and last != prompt_id and self.queue.in_flight(last):
            raise Wait("its pane is taking another conversation's prompt", soon=True)

    def _confirm(self, agent: Agent, batch: Sequence[Delivery], prompt_id: str, process: str) -> Heard | None:
        """Return the best evidence that a submitted prompt was heard, or raise Wait while better may come."""
        run, taken = agent.run, prompt_id in agent.activity.taken
        answered = taken and agent.activity.state != "working"
        if run.in_box and not answered and agent.within(QUITS_WITHIN, run.sent_at):
            raise Wait(_UNCONFIRMED, soon=True)
        if taken:
            return Heard(batch, "report", agent, process)
        if run.in_box and agent.sight.draft and screens.box_holds(agent.view, prompt_id):
            self._tell_unconfirmed(agent, prompt_id)
            raise Wait(f"the prompt is still in the input box in {agent.pane.session}; send it or erase it there")
        if run.confirms:
            self.readiness.require_untroubled(agent)
            if agent.starting:
                raise Wait("its agent is starting", soon=True)
            if run.trouble or agent.within(CONFIRM_WITHIN, max(run.sent_at, run.trouble_since)):
                raise Wait(_UNCONFIRMED, soon=True)
            self._tell_unconfirmed(agent, prompt_id)
            return Heard(batch, "none", agent, process)
        if not run.in_box:
            return Heard(batch, "read" if run.line_mode else "none", agent, process)
        if agent.sight.state or screens.asks(agent.view):
            return Heard(batch, "screen", agent, process)
        self._again(batch, may_have_heard=True)  # its box has gone: it may have quit, behind `ssh`
        return None

    def _tell_unconfirmed(self, agent: Agent, prompt_id: str) -> None:
        ref = agent.run.ref
        text = f"The agent of {ref} has not confirmed the delivery {prompt_id}; look at {agent.pane.session}"
        self.notices.tell(f"unconfirmed/{prompt_id}", ref, text)


def _has_begun(pane: Pane, prompt_id: str) -> bool:
    return pane.receipt.startswith(f"{prompt_id}.")


def _box_is_empty(agent: Agent) -> bool:
    return bool(agent.sight.state) and not agent.sight.draft and not agent.within(LOST_AFTER, agent.run.sent_at)
