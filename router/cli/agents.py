"""The `sessions` commands that concern an agent."""

from dataclasses import asdict

from router.cli.base import command, current_seat, format_option, ref_argument
from router.cli.output import print_json, say
from router.operations import agents
from router.operations.naming import ref_of


@command("start", "router sessions start github:octo/repo#15")
@ref_argument()
def start(ref: str) -> None:
    """Start an agent for an issue, in a worktree of its own."""
    seat = current_seat()
    item = ref_of(seat, ref)
    delay = agents.outcome(seat, agents.start(seat, item))
    say(f"{item} gets an agent; for now, {delay}." if delay else f"{item} has an agent, which has its brief.")


@command("compactions", "router sessions compactions github:octo/repo#15 --format json")
@ref_argument()
@format_option
def compactions(ref: str, as_json: bool) -> None:
    """Count how often a conversation's context was compacted."""
    seat = current_seat()
    found = agents.compactions(seat, ref_of(seat, ref))
    if as_json:
        print_json(asdict(found))
    elif found.known:
        say(str(found.count))
    else:
        say(f"{f'at least {found.count}' if found.count else 'unknown'} ({found.reason})")
