"""Taking over a pane that someone else started."""

from registry import Session
from registry.records import Binding
from router.errors import Wait
from router.harnesses import Harness
from router.terminal import Pane, Terminal, agent_program
from router.terminal.programs import agent_of, foreground_pid


def adopt(terminal: Terminal, pane: Pane, harness: Harness | None) -> Binding:
    """Stamp the pane, and note its agent: the one running, or else the harness's own, or else none yet."""
    pane = terminal.stamp(pane)
    return Binding(pane.id, pane.stamp, agent_program(pane) or (agent_of(harness.argv, pane) if harness else ""))


def require_agent(pane: Pane, session: Session, program: str) -> int:
    """The adopted program's pid. Wait unless it has the keyboard: anything else might run what we paste."""
    if not program:
        raise Wait(f"no agent runs in {session.target} yet, only {pane.command}; it goes once one is started there")
    if not (pid := foreground_pid(pane, program)):
        remedy = f"it goes once that is back, or `router sessions register {session.ref}` adopts another"
        raise Wait(f"{session.target} runs {pane.command}, not its agent ({program}); {remedy}")
    return pid
