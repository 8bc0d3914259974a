"""A tester's thread is known by its ref, which outlives a record that is reset or cannot be read."""

from registry import Ref

PREFIX = "local:tester_"  # `spawn` puts no underscore in a child's name


def is_testers(ref: Ref | None) -> bool:
    return bool(ref and ref.key.startswith(PREFIX))


def thread_of(event_key: str) -> Ref | None:
    """The tester's thread in which this message or reply was said."""
    return Ref.parse(event_key.partition("/")[0]) if event_key.startswith(PREFIX) else None
