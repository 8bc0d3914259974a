"""A caller's words: checked on the way in, and shown in a preview."""

from router.errors import UsageError
from router.text import clean, quote

MESSAGE_BYTES = 16 << 10  # what a prompt carries uncut
PREVIEWED = 2000


def message(text: str, *, may_be_empty: bool = False) -> str:
    """Cleaned here, so that the agent gets just what the preview shows."""
    if len(text) > MESSAGE_BYTES or len((text := clean(text).strip()).encode()) > MESSAGE_BYTES:
        raise UsageError(f"`message` is over {MESSAGE_BYTES:,} bytes; put the rest in a file, and name that")
    if not (text or may_be_empty):
        raise UsageError("`message` is empty")
    return text


def excerpt(text: str) -> str:
    """Quoted, so that no line of it can pass for a line of the preview's own."""
    rest = len(text) - PREVIEWED
    note = f"\n[cut here: {rest:,} more characters, which `router approvals list --format json` shows]"
    return quote(text[:PREVIEWED]) + (note if rest > 0 else "")


def located(ref: object, seat: str) -> str:
    return f"{ref} on the seat {seat}" if seat else str(ref)
