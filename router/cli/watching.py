"""The `sessions` commands that look at children, and at the seats that could take one."""

import sys
from collections.abc import Sequence
from copy import copy

import click

from router.cli.base import command, epilog, format_option, ref_argument
from router.cli.calling import perform
from router.cli.output import print_json, say, warn
from router.cli.tables import print_table
from router.operations.coordinating import seat_listing, watching
from router.operations.coordinating.verbs import Answer
from router.text import quote

_limit_option = click.option("--limit", type=int, help="[default: 100; at most 500]")


@command("children", "router sessions children github:octo/repo#15 --state idle")
@ref_argument("parent", required=False)
@click.option("--state", help="Such as working, idle, needs-input or closed.")
@_limit_option
@format_option
def children(state: str | None, as_json: bool, **arguments: object) -> None:
    """Show a record's children. By default an agent sees its own, and a person all."""
    answer = perform(watching.List, state=state and state.strip().lower(), **arguments)
    if as_json:
        return print_json(answer)
    _print_sessions(answer["sessions"]) if answer["sessions"] else say("There are none.")
    return _warn_if_truncated(answer)


@command("inspect", "router sessions inspect local:migration --limit 5")
@ref_argument()
@click.option("--limit", type=int, help="How many messages. [default: 20; at most 200]")
@format_option
def inspect(ref: str, limit: int | None, as_json: bool) -> None:
    """Show a session's state, pull requests, compactions and latest messages."""
    answer = perform(watching.Inspect, ref=ref, limit=limit)
    if as_json:
        return print_json(answer)
    _print_sessions([answer])
    counted = answer["compactions"]
    say(f"\ncompactions: {counted['count'] if counted['known'] else 'unknown, ' + counted['reason']}")
    for pull in answer["pull_requests"]:
        say(f"pull request: {pull['ref']} ({pull['state']})")
    for message in answer["messages"]:
        say(
            quote(message["text"]) if message["role"] == "screen" else f"\n{message['role']}:\n{quote(message['text'])}"
        )
    return None


@command("wait", "router sessions wait local:api local:docs --all --timeout 600")
@ref_argument("refs", nargs=-1, required=True)
@click.option("--all", "every", is_flag=True, help="Wait for all of them, not for the first.")
@click.option("--timeout", type=float, help="Seconds; 0 looks once. [default: 60; at most 3600]")
@format_option
def wait(refs: tuple[str, ...], every: bool, timeout: float | None, as_json: bool) -> None:
    """Wait for sessions to go idle or end. Exits 1 if they have not."""
    answer = perform(watching.WaitFor, refs=refs, mode="all" if every else "any", timeout=timeout)
    print_json(answer) if as_json else _print_sessions(answer["done"] + answer["waiting"])
    sys.exit(1 if answer["timed_out"] else 0)


@command("list", "router seats list --os linux --label gpu")
@click.option("--name", help="Only the seat of this name.")
@click.option("--os", help="Only those on this system, such as linux.")
@click.option("--arch", help="Only those on this processor, such as x86_64.")
@click.option("--harness", help="Only those that know this harness.")
@click.option("--label", "labels", multiple=True, help="Only those with this label. Repeat it for more.")
@click.option("--addresses", "include_addresses", is_flag=True, help="With their network addresses, in JSON.")
@_limit_option
@format_option
def seats_list(as_json: bool, **arguments: object) -> None:
    """Show each seat, with its facts and last heartbeat."""
    answer = perform(seat_listing.ListSeats, **arguments)
    if as_json:
        return print_json(answer)
    print_table(["SEAT", "OS", "ARCH", "AGENTS", "HARNESSES", "LABELS", "HEARTBEAT"], map(_seat_row, answer["seats"]))
    return _warn_if_truncated(answer)


list_seats = copy(seats_list)
list_seats.name, list_seats.help = "list-seats", "The same as `router seats list`."
list_seats.epilog = epilog("router sessions list-seats --label gpu")


def _seat_row(seat: Answer) -> list[object]:
    lists = [", ".join(seat[key]) for key in ("harnesses", "labels")]
    heartbeat = f"{seat.get('heartbeat') or ''}{'' if seat.get('online', True) else ' (away)'}"
    agents = seat["load"]["agents"]
    return [seat["name"], seat["os"], seat["arch"], "?" if agents is None else agents, *lists, heartbeat]


def _print_sessions(sessions: Sequence[Answer]) -> None:
    keys = ("ref", "parent", "state", "harness", "queued", "reason")
    print_table([key.upper() for key in keys], ([session.get(key) or "" for key in keys] for session in sessions))


def _warn_if_truncated(answer: Answer) -> None:
    if answer["truncated"]:
        warn("warning: there are more; raise --limit")
