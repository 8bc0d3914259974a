"""The `claude` program."""

from router.harnesses.contract import Launch, Start

ARGV = ("claude",)
NESTING = (
    "AI_AGENT",
    "CLAUDECODE",
    "CLAUDE_PID",
    "CLAUDE_EFFORT",
    "CLAUDE_PROJECT_DIR",
    *(
        f"CLAUDE_CODE_{name}"
        for name in ("ENTRYPOINT", "EXECPATH", "SESSION_*", "CHILD_*", "STARTER_*", "PERSONS_*", "MESSAGING_*")
    ),
)


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start(argv)
