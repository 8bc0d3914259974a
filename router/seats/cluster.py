"""The cluster as the rest of the router sees it. Each method blocks, and raises Away when NATS is."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from registry import Ref, Store
from router.config import Config
from router.config.settings import Cluster as Settings
from router.errors import RouterError
from router.inbox import Inbox
from router.seats import calls, claims, layout, roster
from router.seats.claims import Claim
from router.seats.holdings import Holdings, Tell
from router.seats.link import Link
from router.seats.member import RECHECK, Member, Report
from router.seats.relay import Relay
from router.seats.roster import Beat, Identity, Row
from router.seats.survey import Survey

STAND_DOWN_WITHIN = 10.0


class Cluster:
    def __init__(
        self, settings: Settings, config: Config, inbox: Inbox, store: Store, has_room: Callable[[], bool], tell: Tell
    ) -> None:
        self._config, self._inbox, self._store = config, inbox, store
        self.me = Identity.of(settings.seat, inbox)
        self._link = Link(settings, config.retention.days * 86400)
        self.relay = Relay(inbox, self._link)
        self.holdings = Holdings(self.me, self._link, inbox, store, has_room, tell)

    def close(self) -> None:
        self._link.close()

    def joined(self, report: Report, verbs: calls.Verbs) -> AbstractContextManager[None]:
        survey = Survey(self._config, self._inbox, self._store, self.holdings)
        return Member(self.me, self._link, self._inbox, self.relay, survey).joined(report, verbs)

    def health(self) -> layout.Health:
        return self._link.call(layout.health)

    def seats(self) -> list[Beat]:
        return self._link.call(roster.beats)

    def claim(self, ref: Ref) -> Claim | None:
        return self._link.call(lambda session: claims.read(session, ref))

    def conversations(self) -> list[Row]:
        """Those of the other seats. A heartbeat may be older than a release, so their claims are looked up."""
        others = [beat for beat in self.seats() if beat.id != self.me.id]
        owners = {owner for beat in others for owner, _ in beat.conversations}
        known = self._link.call(lambda session: claims.read_all(session, owners))
        rows = [(beat.id, known.get(owner), row) for beat in others for owner, row in beat.conversations]
        return [row for seat_id, claim, row in rows if not claim or claim.is_held_by(seat_id)]

    def ask(self, seat: str, verb: str, request: bytes, timeout: float) -> bytes:
        if not self._link.call(lambda session: roster.is_known(session, seat)):
            raise RouterError(f"there is no seat called {seat[:100]!r}; `router seats list` shows them")
        self._link.call(lambda session: calls.require_awake(session, seat, timeout))
        return self._link.call(lambda session: calls.ask(session, seat, verb, request, timeout))

    def release(self, ref: Ref) -> tuple[Claim, bool]:
        """The claim that was freed, and whether its holder has stood down already."""
        if not (claim := self._link.call(lambda session: claims.release(session, ref))):
            raise RouterError(f"no seat holds a claim on {ref}")
        try:  # even if it is frozen: this is the one request that should run when it wakes
            self._link.call(lambda session: calls.ask(session, claim.seat, RECHECK, b"", STAND_DOWN_WITHIN))
        except RouterError:
            return claim, False
        return claim, True
