"""Throwaway homes in which the real pi, Claude Code and Codex know only a mock model."""

import json

from tests.support.tools import tool_path

KINDS = ("pi", "claude-code", "codex")


def agent_environment(home, model, trusted=None):
    """Writes each agent's settings under `home`, and returns the whole environment to run them in."""
    _write(home / ".pi/agent/models.json", {"providers": {"mock": _pi_provider(model)}})
    pi_settings = {"defaultProvider": "mock", "defaultModel": "m", "compaction": {"keepRecentTokens": 1}}
    _write(home / ".pi/agent/settings.json", pi_settings)
    projects = {str(trusted): {"hasTrustDialogAccepted": True}} if trusted else {}
    _write(home / ".claude.json", {"hasCompletedOnboarding": True, "projects": projects})
    _write(home / ".codex/config.toml", _codex_config(model, trusted))
    return {
        "HOME": str(home),
        "PATH": tool_path(),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/sh",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_AUTH_TOKEN": "mock",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "MCP_TIMEOUT": "120000",  # on a busy machine our server may need over half of Claude Code's usual 30 s
        "DISABLE_AUTOUPDATER": "1",
        "MOCK_KEY": "mock",
    }


def _pi_provider(model):
    return {"baseUrl": f"{model.url}/v1", "api": "openai-completions", "apiKey": "mock", "models": [{"id": "m"}]}


def _codex_config(model, trusted):
    trust = f'projects."{trusted}".trust_level = "trusted"' if trusted else ""
    return f"""
        model = "mock"
        model_provider = "mock"
        check_for_update_on_startup = false
        analytics.enabled = false
        {trust}
        [model_providers.mock]
        name = "mock"
        base_url = "{model.url}/v1"
        wire_api = "responses"
        env_key = "MOCK_KEY"
    """


def _write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
