"""Who is calling: an agent, known by its pane or its environment, or else a person."""

import os
from typing import NamedTuple

from registry import Record, Ref, RefError, Store
from router.app import App
from router.errors import RouterError, UsageError
from router.operations.status import statuses
from router.principals import is_testers
from router.tmux import Pane, agent_program

_VARIABLE = "ROUTER_REF"


class Caller(NamedTuple):
    ref: Ref  # its conversation: a work item's, or a pull request's
    records: tuple[Ref, ...] = ()  # the records that it speaks for, that of `ref` first


class _InPane(NamedTuple):
    conversation: Ref
    record: Ref


def who(app: App) -> Caller | None:
    """Return the agent that runs this process, or None for a person."""
    named = _named_in_environment()
    pane = app.tmux.own_pane() if os.environ.get("TMUX_PANE") else None
    in_pane = _conversations_in_pane(app, pane, named) if pane else []
    if in_pane:  # the pane outranks the environment, which keeps a repository's former name
        in_pane.sort(key=lambda found: found.conversation != named)
        return Caller(in_pane[0].conversation, tuple(found.record for found in in_pane))
    if pane and not pane.stamp and (os.isatty(0) or os.isatty(2)):
        return None  # typed in a window that was opened beside an agent's, and inherited its environment
    return caller_of(app, named) if named else None


def caller_of(app: App, conversation: Ref) -> Caller:
    record = holder_of(app.store, conversation)
    return Caller(conversation, (record.ref,) if record else ())


def holder_of(store: Store, conversation: Ref) -> Record | None:
    """Return the item's own record, or else a record that lists it, preferring one under which it has a pane."""
    if own := store.get(conversation):
        return own
    listing = store.records_listing(conversation)
    with_pane = [record for record in listing if (endpoint := record.endpoint(conversation)) and endpoint.target]
    return next(iter(with_pane or listing), None)


def actor(caller: Caller | None) -> str:
    """Return the name that a caller's messages are marked with."""
    return f"the agent of {caller.ref}" if caller else "the user"


def require_person(caller: Caller | None, action: str) -> None:
    if caller:
        raise RouterError(f"only a person may {action}, and this is {actor(caller)}; ask for it, and say why")


def refuse_tester(caller: Caller | None) -> None:
    if caller and any(map(is_testers, (caller.ref, *caller.records))):
        raise RouterError("tester-refused: the agent of a tester's thread may only `reply` and `notify`")


def _named_in_environment() -> Ref | None:
    try:
        return Ref.parse(text) if (text := os.environ.get(_VARIABLE, "").strip()) else None
    except RefError as error:
        raise UsageError(f"{_VARIABLE}: {error}") from None


def _conversations_in_pane(app: App, pane: Pane, named: Ref | None) -> list[_InPane]:
    """Return the conversations whose agent runs in this pane, live ones first.

    An adopted pane whose agent has left is a person's again, until a known harness runs in it.
    """
    records, faults = app.store.scan()
    here = [s for s in statuses(app, records) if s.pane and s.pane.id == pane.id]
    if faults and pane.stamp and not (here or named) and agent_program(pane):
        raise RouterError(f"the router cannot tell whose pane this is: {faults[0]}")
    here.sort(key=lambda status: (not status.session.live, status.session.created_at))
    return [_InPane(s.session.ref, s.record.ref) for s in here if s.presence == "alive" or _runs_a_harness(app, pane)]


def _runs_a_harness(app: App, pane: Pane) -> bool:
    return bool((program := agent_program(pane)) and app.harnesses.running(program))
