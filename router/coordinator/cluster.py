"""Joins this seat to its cluster, answers the other seats' requests, and releases claims."""

import json
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from msgspec import to_builtins

from registry import Ref
from router.app import App
from router.cluster import remote_explain
from router.coordinator import remote
from router.errors import UsageError
from router.operations import events, seats


def joined(app: App) -> AbstractContextManager[None]:
    """Within this block the seat is a member of its cluster, if it has one."""
    if not app.cluster:
        return nullcontext()
    verbs = {remote_explain.VERB: partial(_explain, app), seats.VERB: partial(remote.answer, app)}
    return app.cluster.joined(partial(_report, app), verbs)


def release(app: App, ref: Ref) -> str:
    """Free the claim on a work item, and return a message for the user."""
    if not app.cluster:
        raise UsageError("there are no claims without [cluster] in the config")
    claim, stood_down = app.cluster.release(ref)
    return f"Released {ref}. The seat {claim.seat} {'has stood down' if stood_down else 'stands down when it returns'}."


def _report(app: App) -> tuple[dict[str, Any], list[tuple[Ref, dict[str, Any]]]]:
    return seats.own_facts(app), [(owner, to_builtins(held)) for owner, held in seats.held_here(app)]


def _explain(app: App, request: bytes) -> bytes:
    stories = {key: events.story_of(app, key) for key in json.loads(request)}
    lines = {key: story.in_words()[1:] if story else ["It has not arrived."] for key, story in stories.items()}
    return json.dumps(lines).encode()
