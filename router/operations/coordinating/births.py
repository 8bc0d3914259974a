"""Making a child's record on this seat, and having its agent started."""

import secrets
import time
from pathlib import Path

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from registry import Record, Ref, Repo
from router.errors import RouterError
from router.events import Event, Item
from router.harnesses import Harness
from router.operations import agents, sessions
from router.operations.coordinating.verbs import Answer
from router.operations.dispatching import dispatch
from router.operations.naming import url_of
from router.text import clean
from router.wiring import Seat

PATIENCE = 5.0  # for its pane to appear; one that takes longer starts all the same


class Wish(Struct, frozen=True, kw_only=True):
    ref: Ref
    harness: str  # asked for by name
    usual_harness: str  # its parent's
    repo: Repo | None  # that its family works on
    cwd: str  # its parent's, if that is on this seat


class Child(Struct, frozen=True, kw_only=True):
    ref: Ref
    parent: Ref | None
    depth: int
    title: str
    harness: str
    cwd: str
    message: str
    item: Item | None = None  # its issue, as it was when the call was prepared


def place(seat: Seat, wish: Wish) -> Answer:
    """The harness, the folder and the issue that the child would have here."""
    _require_free(seat, wish.ref)
    found = {"harness": _harness(seat, wish).name, "cwd": str(_folder(seat, wish))}
    if wish.ref.is_local:
        return found
    item = _item(seat, wish.ref)
    trusted = seat.situations.policy(wish.ref.repo).may_link(item.author)
    return found | {"item": to_builtins(item), "by_stranger": bool(item.title or item.body) and not trusted}


def bear(seat: Seat, child: Child, actor: str) -> Answer:
    ref = child.ref
    _require_free(seat, ref)
    if seat.cluster:
        seat.cluster.holdings.adopt(ref)
    new = Record.new(ref, harness=child.harness, cwd=child.cwd, url=url_of(seat, ref))
    new.put("parent", child.parent and str(child.parent))
    new.put("depth", child.depth)
    new.put("title", child.title)
    with seat.store.edit(ref, create=new) as record:
        if record is not new:
            raise RouterError(f"{ref} has just been taken")
    key, repo = f"{ref.key}/start/{secrets.token_hex(6)}", None if ref.is_local else ref.repo
    start = Event(key=key, kind="start", repo=repo, ref=ref, actor=actor, at=time.time(), for_child=True)
    seat.inbox.accept([replace(start, text=child.message, item=child.item)])
    if failure := _failure_to_start(seat, ref, key):
        return {"error": f"{ref} could not be started, and is closed: {failure}"}
    return {"child_ref": str(ref)}


def _harness(seat: Seat, wish: Wish) -> Harness:
    """Its parent's may be unknown on this seat."""
    if not wish.harness and (usual := seat.agents.harness(wish.usual_harness)):
        return usual
    return agents.harness_named(seat, wish.harness or seat.config.routing.harness)


def _item(seat: Seat, ref: Ref) -> Item:
    """From the forge, or else as it was last seen."""
    asked = seat.lookups.item(Event(key=f"{ref.key}/start", kind="start", repo=ref.repo, ref=ref))
    item = asked or seat.inbox.memory.seen(ref).item
    return replace(item, title=item.title and clean(item.title), body=item.body and clean(item.body), closes=None)


def _failure_to_start(seat: Seat, ref: Ref, key: str) -> str | None:
    """Wait a little for the child's pane. If there can be none, close the child and say why."""
    dispatch(seat)
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        entry = seat.inbox.journal.get(key)
        deliveries = seat.inbox.deliveries.of_event(entry.seq) if entry else []
        if dead := next((delivery for delivery in deliveries if delivery.state == "dead"), None):
            sessions.close(seat, ref, f"it could not be started: {dead.reason}", by_person=False)
            return dead.reason
        binding = seat.store.require(ref).binding
        if binding and binding.id:
            break
        time.sleep(0.05)
    return None


def _require_free(seat: Seat, ref: Ref) -> None:
    if seat.store.get(ref):
        raise RouterError(f"{ref} has a record already; `send` to it, `delete` it, or choose another")
    if owner := seat.store.record_owning(ref):
        raise RouterError(f"{ref} is a pull request of {owner.ref}")


def _folder(seat: Seat, wish: Wish) -> Path:
    repo = wish.repo if wish.ref.is_local else wish.ref.repo
    entries = [seat.config.repository(repo)] if repo else seat.config.repos
    checkouts = [entry.checkout for entry in entries if entry and entry.checkout]
    inherited = [Path(wish.cwd)] if wish.cwd and repo == wish.repo else []
    if not (folders := inherited + checkouts if wish.ref.is_local else checkouts + inherited):
        which = f" for {repo.path}" if repo else ""
        raise RouterError(f"{wish.ref} has no folder to work in: [[repos]] has no entry with a `checkout`{which}")
    return folders[0]
