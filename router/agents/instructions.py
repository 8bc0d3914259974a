"""Tracks which agents have the standing instructions. A new session needs them again, as does a compacted one."""

from msgspec import Struct

from registry import Session
from router.agents.briefing import Briefing
from router.agents.runs import Runs
from router.agents.state import Agent
from router.harnesses.activity import Activity
from router.storage import Inbox, KVTable


class _Given(Struct, frozen=True):
    to: str  # the harness's session, or else the process
    at: float
    compactions: int


class Instructions:
    def __init__(self, inbox: Inbox, runs: Runs, briefing: Briefing) -> None:
        self.briefing = briefing  # which words them
        self._given, self._runs = KVTable(inbox.db, "instructions", _Given), runs

    def are_due(self, session: Session, agent: Agent, process: str) -> bool:
        """Return True if the agent's next prompt must carry the standing instructions."""
        compactions, given = self._compactions(session, agent), self._given.get(session.ref.key)
        if not given or agent.run.reminder or given.to != (agent.activity.session_id or process):
            return True
        return agent.activity.compacted_at > given.at or compactions > given.compactions

    def note(self, session: Session, activity: Activity, process: str, sent_at: float) -> None:
        """Record that this agent has received the standing instructions."""
        count = self._runs.ledger(session).count().count or 0
        self._given.put(session.ref.key, _Given(activity.session_id or process, sent_at, count))

    def _compactions(self, session: Session, agent: Agent) -> int:
        """Return the compactions in the transcript of an agent without our hooks, or 0 for any other agent."""
        ledger = self._runs.ledger(session)
        if agent.activity.heard_at or not agent.harness or ledger.count().reason == "harness-unsupported":
            return 0
        ledger.collect(agent.harness.kind, session.session_id)
        return ledger.count().count or 0
