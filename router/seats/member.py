"""What a seat does for as long as `router serve` runs: relay, follow, beat and answer."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from registry import Ref, Repo
from router.inbox import Inbox
from router.seats import calls, roster
from router.seats.feed import Feed
from router.seats.layout import Session
from router.seats.link import Away, Link
from router.seats.relay import Relay
from router.seats.roster import BEAT_EVERY, Beat, Identity, Row
from router.seats.survey import Survey

Report = Callable[[], tuple[Row, list[tuple[Ref, Row]]]]  # the facts, and the conversations
TICK = 0.5
RECHECK = "recheck"  # the verb by which a seat is told that a claim of its was released


class Member:
    def __init__(self, me: Identity, link: Link, inbox: Inbox, relay: Relay, survey: Survey) -> None:
        self._me, self._link, self._inbox, self._relay, self._survey = me, link, inbox, relay, survey
        self._surveyed: Session | None = None
        self._beat: Beat | None = None

    @contextmanager
    def joined(self, report: Report, verbs: calls.Verbs) -> Iterator[None]:
        with self._link.staying(
            self._relay.run,
            self._watch_records,
            self._follow,
            lambda session: self._keep_beating(session, report),
            lambda session: calls.answer(session, self._me.name, {**verbs, RECHECK: self._recheck}),
        ):
            yield
        if last := self._beat:
            with suppress(Away):
                self._link.call(lambda session: roster.announce(session, replace(last, left=True)))

    async def _watch_records(self, session: Session) -> None:
        while True:
            await asyncio.to_thread(self._survey.run, thorough=self._surveyed is not session)
            self._surveyed = session
            await asyncio.sleep(TICK)

    async def _follow(self, session: Session) -> None:
        while self._surveyed is not session:  # first stand down from what was released, then catch up
            await asyncio.sleep(TICK / 10)
        followed: set[Repo] = set()
        while True:
            repos = self._survey.repos
            for repo in repos.keys() - followed:
                self._link.add(Feed(self._inbox, self._me.id, repo, repos[repo]).run, session)
                followed.add(repo)
            await asyncio.sleep(TICK)

    async def _keep_beating(self, session: Session, report: Report) -> None:
        while True:
            repos = self._survey.repos.keys()
            self._beat = Beat(*self._me, time.time(), tuple(repos), *await asyncio.to_thread(report))
            await roster.announce(session, self._beat)
            due = time.monotonic() + BEAT_EVERY
            while time.monotonic() < due and repos == self._survey.repos.keys():
                await asyncio.sleep(TICK)

    def _recheck(self, _request: bytes) -> bytes:
        self._survey.run(thorough=True)
        return b""
