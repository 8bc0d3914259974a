"""Claude Code."""

import json
from dataclasses import replace

from router.harnesses import named_hooks
from router.harnesses.contract import Launch, Start
from router.harnesses.screens import InputBox
from router.harnesses.transcripts import Transcripts

ARGV = ("claude",)
INTERRUPT = "Escape"
DISCARD = "C-c"
NESTING = (
    "AI_AGENT",
    "CLAUDECODE",
    *(f"CLAUDE_{name}" for name in ("PID", "EFFORT", "PROJECT_DIR", "CODE_ENTRYPOINT", "CODE_EXECPATH")),
    *(f"CLAUDE_CODE_{name}_*" for name in ("SESSION", "CHILD", "STARTER", "PERSONS", "MESSAGING")),
)

_TRANSCRIPTS = Transcripts(
    "CLAUDE_CONFIG_DIR",
    "~/.claude",
    "projects/*/{}.jsonl",
    lambda entry: (
        entry.get("uuid") if (entry.get("type"), entry.get("subtype")) == ("system", "compact_boundary") else None
    ),
)

activity = named_hooks.activity
compactions = _TRANSCRIPTS.read
read_screen = InputBox(sign=r"❯|(?=!)", working=r"esc to interrupt|^[·✢✳✶✻✽*] \S.*…", message=r"[❯●⏺] ").read


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return _launch((*argv, "--session-id", launch.session_id), launch)


def resume(argv: tuple[str, ...], launch: Launch) -> Start | None:
    if not _TRANSCRIPTS.has_session(launch):
        return None
    return replace(_launch((*argv, "--resume", launch.session_id), launch), remembers=True)


def _launch(argv: tuple[str, ...], launch: Launch) -> Start:
    if launch.hook:
        handlers = [{"hooks": [{"type": "command", "command": launch.hook}]}]
        argv += ("--settings", json.dumps({"hooks": dict.fromkeys((*named_hooks.EVENTS, "StopFailure"), handlers)}))
    if launch.mcp:
        server = {"command": launch.mcp[0], "args": launch.mcp[1:]}
        argv += ("--mcp-config", json.dumps({"mcpServers": {"router": server}}))
    return Start(argv).with_prompt(launch.prompt)
