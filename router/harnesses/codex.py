"""Codex."""

import hashlib
import json
import re
from dataclasses import replace

from router.harnesses import named_hooks
from router.harnesses.contract import Launch, Start
from router.harnesses.screens import InputBox
from router.harnesses.transcripts import Transcripts

ARGV = ("codex",)
INTERRUPT = "Escape"
NESTING = (
    *(f"CODEX_{name}" for name in ("THREAD_ID", "SESSION_ID", "TOOL_CALL_ID", "CI", "VERSION", "PERMISSION_PROFILE")),
    *(f"CODEX_{name}*" for name in ("SANDBOX", "MANAGED_", "APPLY_PATCH_")),
)

_EVENTS = (*named_hooks.EVENTS, "Interrupt")
# Codex gives an MCP server few of its own variables. These tell the server whose it is.
_MCP_VARIABLES = ("TMUX", "TMUX_PANE", "TMUX_TMPDIR", "ROUTER_REF")
_MCP_PATIENCE = "startup_timeout_sec=120,tool_timeout_sec=86400"  # the machine may be busy; a call may await approval
_TRANSCRIPTS = Transcripts(
    "CODEX_HOME",
    "~/.codex",
    "sessions/*/*/*/rollout-*-{}.jsonl",
    lambda entry: f"{entry.get('timestamp')}/{entry.get('ordinal')}" if entry.get("type") == "compacted" else None,
)

activity = named_hooks.activity
compactions = _TRANSCRIPTS.read
read_screen = InputBox(sign=r"›|(?=!)", working=r"esc to interrupt\)", message=r"[›•] ").read


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start((*argv, *_options(launch))).with_prompt(launch.prompt)


def resume(argv: tuple[str, ...], launch: Launch) -> Start | None:
    if not _TRANSCRIPTS.has_session(launch):
        return None
    resuming = Start((*argv, "resume", *_options(launch), launch.session_id))
    return replace(resuming.with_prompt(launch.prompt), remembers=True)


def _options(launch: Launch) -> list[str]:
    settings = _hooks(launch.hook) if launch.hook else []
    if launch.mcp:
        server = f"command={_toml(launch.mcp[0])},args={_toml(launch.mcp[1:])},env_vars={_toml(_MCP_VARIABLES)}"
        settings.append(f"mcp_servers.router={{{server},{_MCP_PATIENCE}}}")
    return ["--no-daemon", *(word for setting in settings for word in ("-c", setting))]


def _hooks(command: str) -> list[str]:
    """Our hooks, each vouched for by its hash. Codex still holds any others for review."""
    handlers = f'[{{hooks=[{{type="command",command={_toml(command)}}}]}}]'
    trusted = ",".join(_trust(re.sub(r"\B([A-Z])", r"_\1", event).lower(), command) for event in _EVENTS)
    return [*(f"hooks.{event}={handlers}" for event in _EVENTS), f"hooks.state={{{trusted}}}"]


def _trust(event: str, command: str) -> str:
    handler = {"type": "command", "command": command, "timeout": 1 if event == "interrupt" else 600, "async": False}
    identity = {"event_name": event, "hooks": [handler]}
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())
    return f'"/<session-flags>/config.toml:{event}:0:0"={{trusted_hash="sha256:{digest.hexdigest()}"}}'


def _toml(value: str | tuple[str, ...]) -> str:
    return json.dumps(value, ensure_ascii=False)
