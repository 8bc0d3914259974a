"""`router approvals`."""

import json

import click

from registry.records import timestamp
from router.cli.base import command, format_option, group
from router.cli.children import current_call
from router.cli.output import print_json, say
from router.coordinator import approvals as operations
from router.errors import RouterError


@group("approvals", "router approvals list")
def approvals() -> None:
    """Decide on the calls that agents have made."""


@command("list", "router approvals list")
@format_option
def list_(as_json: bool) -> None:
    """Show the calls that wait, oldest first, each with what it would do."""
    call = current_call()
    requests = operations.pending(call.app, call.caller)
    if as_json:
        return print_json([request.as_json() for request in requests])
    shown = [f"{r.id}  {r.verb}, from {r.caller}, until {timestamp(r.expires_at)}\n{r.preview}" for r in requests]
    return say("\n\n".join(text.replace("\n", "\n    ") for text in shown) or "No call waits for approval.")


@command("approve", "router approvals approve 3fa9c2d1")
@click.argument("key", metavar="ID")
@format_option
def approve(key: str, as_json: bool) -> None:
    """Run a call, just as its preview has it."""
    outcome = operations.approve(current_call(), key)
    if as_json:
        print_json(outcome.as_json())
    if outcome.result != "done":
        raise RouterError(f"it was approved, and failed: {outcome.reason}")
    if not as_json:
        say(f"Done: {json.dumps(outcome.answer, ensure_ascii=False)}")


@command("deny", "router approvals deny 3fa9c2d1 --reason 'one child is enough'")
@click.argument("key", metavar="ID")
@click.option("--reason", default="", help="Told to the agent.")
def deny(key: str, reason: str) -> None:
    """Refuse a call."""
    operations.deny(current_call(), key, reason)
    say("Denied.")


for each in (list_, approve, deny):
    approvals.add_command(each)
