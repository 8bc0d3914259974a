"""The verbs that change a record. Each acts on the record that its ref names, never on one that merely lists it."""

from pathlib import Path

from msgspec.structs import replace

from registry import Record, Ref, Session
from router.dispatch.delivery import adoption
from router.dispatch.planning import outbox
from router.errors import RouterError, UsageError
from router.operations.dispatching import dispatch
from router.operations.naming import url_of
from router.routing.owners import link_for
from router.terminal import Pane
from router.wiring import Seat


def register(seat: Seat, ref: Ref, target: str | None = None, harness: str = "", cwd: Path | None = None) -> Record:
    """Adopt a running pane for `ref`. A record that exists keeps its pull requests."""
    known = seat.harnesses.get(harness) if harness else None
    if harness and not known:
        raise UsageError(f"no harness is known as {harness!r}; there are: {', '.join(seat.harnesses.names())}")
    pane = _pane_to_adopt(seat, target)
    _claim(seat, ref)
    binding = adoption.adopt(seat.terminal, pane, known)
    new = Record.new(ref, cwd=pane.path, url=url_of(seat, ref, seat.inbox.memory.seen(ref).item.pull))
    with seat.store.edit(ref, create=new) as record:
        if not (record.binding and record.binding.spawned and record.binding.stamp == binding.stamp):
            record.bind(pane.session, binding)
        record.data.update(harness=known.name if known else record.harness, cwd=str(cwd or record.cwd or pane.path))
        if not record.live:
            record.set_status("active")
    for seen_link in seat.situations.links_seen(ref):
        outbox.apply(seat.store, seen_link)
    dispatch(seat)
    return seat.store.require(ref)


def link(seat: Seat, ref: Ref, pull: Ref) -> Session:
    if pull.is_local or (pull.repo.provider == "gitlab" and not pull.merge_request):
        raise UsageError(f"{pull} is not a pull request; a GitLab merge request is written with '!'")
    change = link_for(ref, seat.inbox.memory.seen(pull))
    outbox.apply(seat.store, replace(change, url=change.url or url_of(seat, pull, pull=True)))
    _remember_link(seat, ref, pull, linked=True)
    if seat.loops:
        dispatch(seat)
    return seat.store.require(ref).link(pull)


def unlink(seat: Seat, ref: Ref, pull: Ref) -> None:
    if not seat.store.require(ref).endpoint(pull):
        raise RouterError(f"{ref} does not list {pull}")
    _remember_link(seat, ref, pull, linked=False)
    seat.store.unlink_pull_request(ref, pull)


def pause(seat: Seat, ref: Ref) -> None:
    with seat.store.edit(own_record(seat, ref).ref) as record:
        if not record.live:
            raise RouterError(f"{ref} is closed; `router sessions resume` opens it again")
        record.set_status("paused")


def resume(seat: Seat, ref: Ref) -> None:
    """Make a paused or closed record active."""
    _claim(seat, own_record(seat, ref).ref)
    with seat.store.edit(own_record(seat, ref).ref) as record:
        record.set_status("active")
    dispatch(seat)


def close(seat: Seat, ref: Ref, reason: str = "") -> None:
    with seat.store.edit(own_record(seat, ref).ref) as record:
        record.set_status("closed", reason or "closed by hand")
    dispatch(seat)


def reset(seat: Seat, ref: Ref) -> None:
    """Remove the record and its endpoints."""
    seat.store.delete(own_record(seat, ref).ref)
    dispatch(seat)


def own_record(seat: Seat, ref: Ref) -> Record:
    if record := seat.store.get(ref):
        return record
    listed = "".join(f"; it is listed under {record.ref}" for record in seat.store.records_listing(ref)[:1])
    raise RouterError(f"there is no record for {ref}{listed}")


def _claim(seat: Seat, ref: Ref) -> None:
    if seat.cluster:
        seat.cluster.holdings.adopt(ref)


def _pane_to_adopt(seat: Seat, target: str | None) -> Pane:
    pane = seat.terminal.locate(target.strip()) if target else seat.terminal.own_pane()
    if not pane and not target:
        raise UsageError("this is not a pane of the configured tmux server; name one with --target")
    if not pane or pane.dead:
        raise RouterError(f"tmux has no live session or pane called {target!r}")
    return pane


def _remember_link(seat: Seat, ref: Ref, pull: Ref, linked: bool) -> None:
    with seat.inbox.db.transaction():
        seen = seat.inbox.memory.seen(pull)
        others = [tuple(other for other in refs if other != ref) for refs in (seen.owners, seen.unlinked)]
        owners = tuple(dict.fromkeys((*seen.owners, ref))) if linked else others[0]
        seat.inbox.memory.remember(replace(seen, owners=owners, unlinked=others[1] if linked else (*others[1], ref)))
