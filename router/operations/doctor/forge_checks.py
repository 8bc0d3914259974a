"""Checks for `router doctor`: whether each token works, and when each forge was last heard from."""

import time
from collections.abc import Iterator
from contextlib import closing

from registry import Repo
from registry.records import timestamp
from router.config import Forge as ForgeConfig
from router.forges import FORGES, repo_api
from router.forges.base import LIMITED, ForgeError, tolerating
from router.forges.building import Origin
from router.forges.http import Client, Connection, RateLimits
from router.ingest.state import Outcome, PollState
from router.operations.doctor.findings import CheckContext, Finding, fault, note, ok

TIMEOUT = 10.0
STALE_AFTER = 3600


def tokens(context: CheckContext) -> Iterator[Finding]:
    config = context.config
    limits = PollState(context.inbox.db).limits if context.inbox else RateLimits(None)
    for name, forge in config.forges.items():
        repos = [config.repo_of(entry) for entry in config.repos if entry.forge == name]
        if not forge.token():
            say = fault if config.polling.every and repos else note
            yield say(f"{name}: there is no token, so no polling and no look-ups", _token_advice(name, forge))
            continue
        with closing(Connection(name, forge, limits)) as connection:
            yield from [_try_token(connection, repo) for repo in repos] or [_try_token(connection, None)]


def last_heard(context: CheckContext) -> Iterator[Finding]:
    config, inbox = context.config, context.inbox
    for name in config.forges:
        at = inbox.event_log.last_webhook(name) if inbox else None
        yield ok(f"{name}: the last webhook came at {timestamp(at)}") if at else note(f"{name}: no webhook has come")
    for repo in map(config.repo_of, config.repos):
        yield _last_poll(repo, PollState(inbox.db).outcomes.get(repo.key) if inbox else None, config.polling.every)
    if config.polling.every and not config.repos:
        yield fault("polling.every is set, but there is nothing to poll", "list your repositories under [[repos]]")


def _try_token(connection: Connection, repo: Repo | None) -> Finding:
    connection.deadline, where = (
        time.monotonic() + TIMEOUT,
        f"{connection.name}: {repo.path}" if repo else connection.name,
    )
    try:
        if repo:
            return _try_repository(connection, repo)
        with tolerating(403):  # the token is known, though it may not read its own account
            Client(connection).send("GET", f"{connection.forge.api}/user")
        return ok(f"{where}: the token works")
    except ForgeError as error:
        if error.status == LIMITED:
            return note(f"{where}: {error}")
        refused = error.status in (401, 403, 404)
        fix = _token_advice(connection.name, connection.forge) if refused else f"check forges.{connection.name}.url"
        return fault(f"{where}: {error}", fix)


def _try_repository(connection: Connection, repo: Repo) -> Finding:
    api = repo_api(Client(connection), Origin(connection.name, repo))
    path = api.identify().path
    next(api.open_items(), None)
    if path and path.lower() != repo.path.lower():
        return fault(f"{connection.name}: {repo.path} is now {path}", "correct its `name` under [[repos]]")
    return ok(f"{connection.name}: the token reads {repo.path}")


def _token_advice(name: str, forge: ForgeConfig) -> str:
    place = forge.token_file or (
        f"${forge.token_env}" if forge.token_env else f"a file named by forges.{name}.token_file"
    )
    return f"put a token with {FORGES[forge.kind].read_scopes} in {place}"


def _last_poll(repo: Repo, outcome: Outcome | None, every: float) -> Finding:
    advice = "run `router poll` from cron, or `router serve` with [polling] every = 60"
    if not outcome:
        return note(f"{repo} has not been polled", advice)
    when = f"was last polled at {timestamp(outcome.succeeded_at)}" if outcome.succeeded_at else "has not been polled"
    if outcome.fault:
        return note(f"{repo} {when}; the last try said: {outcome.fault}", "run `router poll` to try again")
    stale = time.time() - outcome.succeeded_at > STALE_AFTER + every
    return note(f"{repo} {when}", advice) if stale else ok(f"{repo} {when}")
