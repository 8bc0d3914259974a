"""What a kind of harness exports, and the values that pass between it and the core."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from registry.refs import Ref


@dataclass(frozen=True)
class Launch:
    """What an agent is started, or resumed, for."""

    ref: Ref
    session_id: str
    cwd: Path
    hook: tuple[str, ...] = ()  # the command to run at each of the agent's hooks, with a JSON object on stdin
    mcp: tuple[str, ...] = ()  # the command of an MCP server to offer the agent


@dataclass(frozen=True)
class Start:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
