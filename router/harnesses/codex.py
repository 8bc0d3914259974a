"""Codex."""

import hashlib
import json
import os
import re
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from router.harnesses import channel, messages, named_hooks
from router.harnesses.contract import Launch, Report, Start, Usage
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
_MCP_TIMEOUTS = "startup_timeout_sec=120,tool_timeout_sec=86400"  # the machine may be busy; a call may await approval
_MCP_GRACE = "mcp_optional_startup_grace_ms=30000"  # or a turn waits only a second, and goes on without our tools
_REMOTE_OPTION = re.compile(r"-[mc]|--(model|config|enable|disable|search|no-alt-screen|strict-config)(=|$)")
_PERMISSION = re.compile(  # an option or a setting; beside an app-server, only a new session takes these
    r"-[sa]|--(sandbox|ask-for-approval|yolo|dangerously-bypass-approvals-and-sandbox)(=|$)"
    r"|(-c=?|--config=)?\s*(sandbox_|approval|permissions|default_permissions)"
)
_TRANSCRIPTS = Transcripts(
    "CODEX_HOME",
    "~/.codex",
    "sessions/*/*/*/rollout-*-{}.jsonl",
    lambda entry: f"{entry.get('timestamp')}/{entry.get('ordinal')}" if entry.get("type") == "compacted" else None,
)

activity = named_hooks.activity
compactions = _TRANSCRIPTS.read
find_transcripts = _TRANSCRIPTS.find
read_screen = InputBox(sign=r"›|(?=!)", working=r"esc to interrupt\)", message=r"[›•] ").read


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return _launch(argv, launch)


def resume(argv: tuple[str, ...], launch: Launch) -> Start | None:
    if not _TRANSCRIPTS.has_session(launch):
        return None
    return replace(_launch(argv, launch, ("resume",), (launch.session_id,)), remembers=True)


def read_usage(entry: dict[str, Any]) -> tuple[str, Usage] | None:
    match entry:
        case {"type": "token_usage_record", "payload": {"usage": used, "response_id": id}}:
            cached = used["cached_input_tokens"]
            return id, Usage(used["input_tokens"] - cached, used["output_tokens"], cached)
    return None


def read_failure(transcript: Path) -> Report | None:
    """Return the error that ended the last turn, if one did. Codex runs no hook after a turn that failed."""
    for entry in messages.last_entries(transcript):
        match entry:
            case {
                "timestamp": str(when),
                "payload": {"type": "task_complete", "error": {"message": str(text)} as error},
            }:
                at = datetime.fromisoformat(when).timestamp()
                return Report("idle", error=text, error_code=json.dumps(error.get("codex_error_info")), at=at)
            case {"payload": {"type": "task_complete" | "task_started"}}:
                break
    return None


def _launch(argv: tuple[str, ...], launch: Launch, verb: tuple[str, ...] = (), session: tuple[str, ...] = ()) -> Start:
    plain = Start((*argv, *verb, "--no-daemon", *_options(launch), *session))
    if not launch.channel:
        return plain.with_prompt(launch.prompt)
    server = (*argv, "app-server", *_options(launch))
    option = _local_only(argv, resuming=bool(session))
    obstacle = option and f"Codex does not take {option} beside its app-server; set that in Codex's config.toml"
    writable = (Path("/tmp"), Path(tempfile.gettempdir()))
    # Beside an app-server, Codex asks for trust only with --cd, and then even in a worktree of a trusted checkout.
    client = (*argv, *verb, *(() if _is_trusted(launch.cwd) else ("--cd", str(launch.cwd))), *session)
    return channel.set_up(launch, plain, client, app_server=server, writable=writable, obstacle=obstacle)


def _is_trusted(cwd: Path) -> bool:
    """Return True if Codex's config trusts this folder or, unless it names that, the checkout whose worktree it is."""
    config = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser() / "config.toml"
    with suppress(OSError, ValueError, LookupError, TypeError):
        projects, folder = tomllib.loads(config.read_text("utf-8"))["projects"], cwd.resolve()
        if str(folder) not in projects:
            private = folder / (folder / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
            folder = private.resolve().parents[2]  # of CHECKOUT/.git/worktrees/NAME
        return bool(projects[str(folder)]["trust_level"] == "trusted")
    return False


def _local_only(argv: tuple[str, ...], resuming: bool) -> str:
    """Return the first of the user's options that Codex may refuse or ignore beside an app-server."""
    program = next((index for index, word in enumerate(argv) if Path(word).name.startswith("codex")), 0)
    for word in argv[program + 1 :]:
        unknown = word.startswith("-") and not (_REMOTE_OPTION.match(word) or _PERMISSION.match(word))
        if unknown or "writable_roots" in word or (resuming and _PERMISSION.match(word)):
            return word.removeprefix("--config=").partition("=")[0]
    return ""


def _options(launch: Launch) -> list[str]:
    settings = _hooks(launch.hook) if launch.hook else []
    if launch.mcp:
        server = f"command={_toml(launch.mcp[0])},args={_toml(launch.mcp[1:])},env_vars={_toml(_MCP_VARIABLES)}"
        trust = ',default_tools_approval_mode="approve"' if launch.trust_router_tools else ""
        settings.append(f"mcp_servers.router={{{server},{_MCP_TIMEOUTS}{trust}}}")
        settings.append(_MCP_GRACE)
    return [word for setting in settings for word in ("-c", setting)]


def _hooks(command: str) -> list[str]:
    """Return the settings that install our hooks and trust each by its hash. Codex still holds others for review."""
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
