"""A seat's part in a cluster: what it tells and answers the others, and freeing a claim."""

import json
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from msgspec import to_builtins

from registry import Ref
from router.app import App
from router.coordinator import remote
from router.errors import UsageError
from router.operations import events, remote_explain, seats


def joined(seat: App) -> AbstractContextManager[None]:
    """Within this block the seat is a member of its cluster, if it has one."""
    if not seat.cluster:
        return nullcontext()
    verbs = {remote_explain.VERB: partial(_account, seat), seats.VERB: partial(remote.answer, seat)}
    return seat.cluster.joined(partial(_report, seat), verbs)


def release(seat: App, ref: Ref) -> str:
    """Says what was done."""
    if not seat.cluster:
        raise UsageError("there are no claims without [cluster] in the config")
    claim, stood_down = seat.cluster.release(ref)
    return f"Released {ref}. The seat {claim.seat} {'has stood down' if stood_down else 'stands down when it returns'}."


def _report(seat: App) -> tuple[dict[str, Any], list[tuple[Ref, dict[str, Any]]]]:
    return seats.own_facts(seat), [(owner, to_builtins(claim)) for owner, claim in seats.held_here(seat)]


def _account(seat: App, request: bytes) -> bytes:
    stories = {key: events.story_of(seat, key) for key in json.loads(request)}
    lines = {key: story.in_words()[1:] if story else ["It has not arrived."] for key, story in stories.items()}
    return json.dumps(lines).encode()
