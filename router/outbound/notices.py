"""What the human should know. Each notice is kept for `router inbox`, and sent once through `[notify]`."""

import html
import logging
import os
import subprocess
from collections.abc import Iterator

from msgspec import Struct

from registry import Ref, Store, StoreError
from router import clock, principals
from router.config import Config
from router.outbound.queue import Message, OutboundQueue, Result
from router.storage import Inbox, KVTable
from router.storage.kv import damaged_values
from router.text import one_line

log = logging.getLogger(__name__)


# The ways of `[notify]` to reach the human: a command, and a webhook.

TIMEOUT = 10


def _configured_channels(config: Config) -> tuple[str, ...]:
    return tuple(name for name in ("command", "url") if getattr(config.notify, name))


def _send_through(config: Config, channel: str, ref: Ref | None, text: str) -> str | None:
    """Send the text through one of `[notify]`'s channels. Return the fault, if there is one."""
    return _run_command(config, ref, text) if channel == "command" else _post(config, text)


def _run_command(config: Config, ref: Ref | None, text: str) -> str | None:
    hidden = config.secret_variables()
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        subprocess.run(
            config.notify.command or ("true",),  # it may have left the config since the notice was made
            input=f"{text}\n".encode(),
            env=env | {"ROUTER_NOTICE": text, "ROUTER_NOTICE_REF": str(ref or "")},
            cwd=config.folder,
            stdout=subprocess.DEVNULL,
            timeout=TIMEOUT,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return str(error)
    return None


def _post(config: Config, text: str) -> str | None:
    import httpx  # slow to import, and rarely needed

    body = {"text": html.escape(text, quote=False)}  # Slack reads `<!channel>` and `<url|text>`
    try:
        answer = httpx.post(config.notify.url or "", json=body, timeout=TIMEOUT)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:  # the last two: a bad proxy setting
        return type(error).__name__  # its text may hold the URL, which is a secret
    except OSError as error:
        return f"the certificates cannot be loaded (see SSL_CERT_FILE): {error}"
    return None if answer.is_success else f"it answered {answer.status_code}"


TOO_LONG = 30 * 60
BLOCKED_TOO_LONG = 2 * 60  # for a wait that only a person can end
ATTEMPTS = 5
_RESOLVED = "resolved/"


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    at: float
    ref: Ref | None
    text: str
    audience: str = "human"  # or "tester"


class _Unsent(Struct, frozen=True):
    """How version 0.1.0 stored a notice that it had yet to send."""

    channels: tuple[str, ...]


class Notices:
    def __init__(self, config: Config, inbox: Inbox, store: Store, queue: OutboundQueue) -> None:
        self._config, self._inbox, self._store, self._queue = config, inbox, store, queue
        self._notices = KVTable(inbox.db, "notices", Notice)
        self._unsent = KVTable(inbox.db, "unsent notices", _Unsent)

    def tell(self, key: str, ref: Ref | None, text: str) -> None:
        """Keep and send a notice, once for each `key` until that is resolved. A tester's goes to the tester alone."""
        audience = "tester" if principals.is_testers(ref) else "human"
        notice = Notice(key=key, at=clock.now(), ref=ref, text=one_line(text, 2000), audience=audience)
        with self._inbox.db.transaction():
            if not self._notices.get(key):
                self._notices.put(key, notice)
                self._enqueue(notice, _configured_channels(self._config) if audience == "human" else ())

    def resolve(self, key: str) -> None:
        """Record that this notice's cause has gone, so that it is told again if it comes back. It stays listed."""
        if notice := self._notices.get(key):
            with self._inbox.db.transaction():
                self._notices.put(f"{_RESOLVED}{key}/{notice.at}", notice)
                self._notices.delete(key)

    def has(self, key: str) -> bool:
        """Return True if this notice was told, and is not resolved."""
        return bool(self._notices.get(key))

    def retract(self, key: str) -> None:
        self._notices.delete(key)

    def newest_first(self, audience: str = "human") -> list[Notice]:
        return sorted((n for n in self._notices.values() if n.audience == audience), key=lambda notice: -notice.at)

    def watch_queues(self) -> None:
        """Tell of what is dead or late, and resolve the notices of what no longer is."""
        troubles = {key: (ref, text) for key, ref, text in (*self._event_troubles(), *self._delivery_troubles())}
        told = {key for prefix in ("dead/", "held/") for key, _ in self._notices.items(prefix)}
        for key in told - troubles.keys():
            self.resolve(key)
        for key, (ref, text) in troubles.items():
            if key not in told:
                self.tell(key, ref, text)

    def queue_unsent(self) -> None:
        """Move to the outbound queue the notices that version 0.1.0 left unsent."""
        for key, unsent in self._unsent.items():
            with self._inbox.db.transaction():
                if notice := self._notices.get(key):
                    self._enqueue(notice, unsent.channels)
                self._unsent.delete(key)

    def send(self, message: Message, earlier_id: str) -> Result:
        """Send a notice through one channel, for the outbound queue."""
        notice, channel = self._notices.get(message.payload), message.destination
        if not notice or message.key != _message_key(notice, channel):
            return Result(state="failed", error="its cause went before it was sent")
        if fault := _send_through(self._config, channel, notice.ref, notice.text):
            log.warning("notify.%s failed: %s", channel, fault)
            return Result(state="pending" if message.attempts < ATTEMPTS else "failed", error=fault)
        return Result(state="sent")

    def prune(self, before: float) -> None:
        """Forget old notices. One about a queue stays while its cause does, or it would be sent again."""
        troubled = self._inbox.deliveries.backlogs()
        for key, notice in self._notices.items():
            if notice.at < before and (key.startswith(_RESOLVED) or (notice.ref and notice.ref not in troubled)):
                self._notices.delete(key)

    def _event_troubles(self) -> Iterator[tuple[str, Ref | None, str]]:
        for name in damaged_values(self._inbox.db):
            yield f"dead/value/{name}", None, f"The inbox's value {name} was damaged, and is set aside"
        for entry in self._inbox.event_log.dead():
            thread = principals.tester_thread_of(entry.key)
            yield f"dead/{entry.key}", thread, f"The event {entry.key} is dead: {entry.reason}"
        for entry in self._inbox.event_log.first_held():
            if clock.now() - entry.received_at > TOO_LONG:
                thread = principals.tester_thread_of(entry.key)
                yield f"held/{thread or ''}{entry.reason}", thread, f"Events have waited for long: {entry.reason}"

    def _delivery_troubles(self) -> Iterator[tuple[str, Ref | None, str]]:
        for ref, died_at, reason in self._inbox.deliveries.deaths():
            yield f"dead/{ref.key}/{died_at}", ref, f"A delivery to {ref} is dead: {reason}"
        for ref, backlog in self._inbox.deliveries.backlogs().items():
            limit = BLOCKED_TOO_LONG if backlog.code == "blocked" else TOO_LONG
            if backlog.pending and clock.now() - backlog.since > limit and not self._is_paused(ref):
                text = f"{ref} has not heard an event for over {limit // 60} minutes: {backlog.reason}"
                yield late_key(ref, backlog.since), ref, text

    def _is_paused(self, ref: Ref) -> bool:
        try:
            record = self._store.record_owning(ref)
        except StoreError:
            return False
        return bool(record and record.status == "paused")

    def _enqueue(self, notice: Notice, channels: tuple[str, ...]) -> None:
        for channel in channels:
            key = _message_key(notice, channel)
            self._queue.put(Message(key=key, lane=f"notify/{channel}", destination=channel, payload=notice.key))


def input_key(stamp: str, since: float) -> str:
    """Return the key of the notice that an agent needs input."""
    return f"input/{stamp}/{since}"


def late_key(ref: Ref, since: float) -> str:
    """Return the key of the notice that a conversation's deliveries have waited for long."""
    return f"late/{ref.key}/{since}"


def _message_key(notice: Notice, channel: str) -> str:
    return f"notice {channel} {notice.key} {notice.at}"
