"""The `codex` program."""

from router.harnesses.contract import Launch, Start

ARGV = ("codex",)


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start(argv)
