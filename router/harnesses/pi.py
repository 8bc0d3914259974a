"""The `pi` program."""

from router.harnesses.contract import Launch, Start

ARGV = ("pi",)


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start(argv)
