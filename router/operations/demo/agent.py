"""The demo's agent: it shows each prompt, and does what a model would do about a brief or an inline comment."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROUTER = [sys.executable, "-P", "-m", "router"]
GIT = ["git", "-c", "user.name=agent", "-c", "user.email=agent@example.com"]
ANSWER = "It is: the test covers all seven days."


def without_settings() -> dict[str, str]:
    """Return the environment without the user's proxies and git settings."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env = {name: value for name, value in env.items() if not name.startswith("GIT_")}
    return env | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def _run(program: list[str], *words: str) -> None:
    shown = (f'"{word}"' if " " in word else word for word in words)
    print("$", "git" if program is GIT else "router", *shown, flush=True)
    subprocess.run([*program, *words], env=without_settings(), stdin=subprocess.DEVNULL, check=False)


def _report(**fields: object) -> None:
    """Tell the router what this agent is doing, as a real one's hooks do."""
    subprocess.run(os.environ["ROUTER_HOOK"], shell=True, input=json.dumps(fields), text=True, check=False)


def _act(prompt: str) -> None:
    if "[router] Your brief" in prompt:
        Path("weekday.py").write_text("MONDAY = 0\n")
        _run(GIT, "commit", "-qam", "Fix the weekday check")
        _run(GIT, "push", "-qu", "origin", "HEAD")
        _run(ROUTER, "open-pr", "--title", "Fix the weekday check")
    elif "[router] Inline comment" in prompt:
        _run(ROUTER, "reply", ANSWER)


def _main() -> None:
    subprocess.run(["stty", "-echo"], check=False)  # so that the pane shows only what was really submitted
    _report(state="idle")
    print("READY", flush=True)
    prompt = ""
    for line in sys.stdin:
        print(line, end="", flush=True)
        prompt += line
        if line.startswith("[router] End of delivery"):
            _report(state="working", prompt=prompt)
            _act(prompt)
            _report(state="idle", turn_ended=True)
            prompt = ""


if __name__ == "__main__":
    _main()
