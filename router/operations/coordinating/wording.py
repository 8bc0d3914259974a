"""A caller's words: checked on the way in, and shown in a preview."""

from router.dispatch.delivery.prompts import TEXT_LIMIT
from router.errors import UsageError
from router.text import clean, quote

PREVIEWED = 2000


def message(text: str, *, may_be_empty: bool = False) -> str:
    """Cleaned here, so that the agent gets just what the preview shows, and no longer than a prompt carries uncut."""
    if len(text) <= TEXT_LIMIT:  # what is longer is refused without the work of cleaning it
        text = clean(text).strip()
    if len(text.encode(errors="replace")) > TEXT_LIMIT:
        raise UsageError(f"`message` is over {TEXT_LIMIT:,} bytes; put the rest in a file, and name that")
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
