"""Any program that reads prompts from its terminal. It may report its state by running `$ROUTER_HOOK`."""

from collections.abc import Mapping
from typing import Any

from router.harnesses.contract import Launch, Reading, Report, Start

NESTING = ("ROUTER_HOOK", "ROUTER_ACTIVITY", "ROUTER_REF", "ROUTER_CHANNEL")


def start(argv: tuple[str, ...], launch: Launch) -> Start:
    return Start(argv, {"ROUTER_HOOK": launch.hook})


resume = start  # with the same `{session_id}`; as we cannot know what it remembers, it is briefed again


def activity(hook: Mapping[str, Any]) -> Report:
    return Report(**hook)


def compactions(reading: Reading) -> None:
    return None
