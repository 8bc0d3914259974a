"""Any program that reads prompts from its terminal."""

from router.harnesses.contract import Launch, Start


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start(argv)
