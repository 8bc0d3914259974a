"""A kind of harness, with the arguments that the config gives it."""

import re

from router.config import settings
from router.harnesses import kinds, screens
from router.harnesses.contract import Launch, Start

_PLACEHOLDER = re.compile(r"\{(ref|session_id)\}")


class Harness:
    def __init__(self, name: str, entry: settings.Harness) -> None:
        self.name = name
        self.kind_name = entry.kind.lower()
        self.kind = kinds.load(self.kind_name)
        self.argv: tuple[str, ...] = entry.argv or self.kind.ARGV
        self.settle = self.kind.SETTLE if entry.settle is None else entry.settle
        self.ready = re.compile(entry.ready, re.MULTILINE) if entry.ready else None

    @property
    def program(self) -> str:
        return self.argv[0]

    @property
    def reads_screen(self) -> bool:
        return self.kind.read_screen is not screens.read_any

    def start(self, launch: Launch) -> Start:
        return self.kind.start(self._filled(launch), launch)

    def resume(self, launch: Launch) -> Start | None:
        """None if the session cannot be taken up again."""
        return self.kind.resume(self._filled(launch), launch)

    def _filled(self, launch: Launch) -> tuple[str, ...]:
        return tuple(_PLACEHOLDER.sub(lambda found: str(getattr(launch, found[1])), word) for word in self.argv)
