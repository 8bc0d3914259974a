"""The command hooks that Claude Code defined and Codex took over."""

from collections.abc import Mapping
from typing import Any, Literal

from router.harnesses.contract import Report

_STATES: dict[str, Literal["working", "idle", "needs-input"]] = {
    "UserPromptSubmit": "working",
    "PermissionRequest": "needs-input",
    "Stop": "idle",
    "StopFailure": "idle",
    "Interrupt": "idle",
}
EVENTS = ("SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop", "PostCompact")


def activity(hook: Mapping[str, Any]) -> Report | None:
    if hook.get("agent_id"):
        return None  # a subagent's
    event = hook.get("hook_event_name", "")
    message, failed = hook.get("last_assistant_message") or "", event == "StopFailure"
    return Report(
        state=_STATES.get(event),
        session_id=hook.get("session_id") or "",
        transcript=hook.get("transcript_path") or "",
        prompt=hook.get("prompt") or "",
        turn_ended=event == "Stop",
        compacted=event == "PostCompact",
        last_message=message if event == "Stop" else "",
        error=(message or hook.get("error_details") or hook.get("error") or "unknown") if failed else "",
        error_code=(hook.get("error") or "") if failed else "",
    )
