"""The part of the config that routing depends on, as it applies to one repository."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from registry.refs import Repo
from router.config import Config
from router.events import SELF_MARKER, Event


@dataclass(frozen=True)
class Policy:
    allow: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    session_per_pr: bool = True
    spawn: str = "never"
    label: str = "agent"
    harness: str = ""
    checkout: Path | None = None
    can_spawn: Callable[[str], bool] = lambda _harness: False

    @classmethod
    def of(cls, config: Config, repo: Repo, can_spawn: Callable[[str], bool], forge_name: str = "") -> Self:
        forge = config.forges.get(forge_name or config.forge_name(repo) or "")
        routing, entry = config.routing, config.repository(repo)
        return cls(
            allow=forge.allow if forge and forge.allow is not None else routing.allow,
            agents=forge.agents if forge and forge.agents is not None else routing.agents,
            session_per_pr=routing.session_per_pr,
            spawn=routing.spawn,
            label=routing.label,
            harness=routing.harness,
            checkout=entry.checkout if entry else None,
            can_spawn=can_spawn,
        )

    def may_link(self, author: str | None) -> bool:
        return (author or "").lower() in (*self.allow, *self.agents)

    def objection(self, event: Event) -> str | None:
        """Why this person's words or commands may not reach an agent."""
        if not event.actor:
            return "the forge does not say who did it"
        for login in filter(None, (event.author, event.actor)):
            if login.lower() in self.agents:
                return f"{login} is in `agents`, whose words are not delivered"
            if login.lower() not in self.allow:
                return f'{login} is not in `allow`; to hear them, add "{login}" to it'
        if SELF_MARKER in event.text:
            return "it carries the self marker, so an agent wrote it"
        return None
