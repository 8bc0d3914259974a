"""What we remember between events. The inbox stores it, and routing reads and advances it."""

from msgspec import Struct, field

from registry.refs import Ref
from router.events import Item


class Seen(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An issue or pull request, whether or not a record owns it."""

    ref: Ref
    item: Item = field(default_factory=Item)  # the newest that any event said of each field
    state_at: float = 0  # of the last close, merge or reopening
    head_at: float = 0  # of the last event that named its head, which a comment does not
    pushed: bool = False  # we have heard of a push to it
    started_at: float = 0  # of the last event that started an agent for it
    labels: tuple[str, ...] = ()  # as of the last event about labels
    former_heads: tuple[str, ...] = ()
    linkage: tuple[Ref, ...] = ()  # the work items that it names now
    owners: tuple[Ref, ...] = ()  # the records that list it, in the order in which they came to
    unlinked: tuple[Ref, ...] = ()  # taken off these by hand, while its linkage still names them


class Version(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest of a subject: a comment's text, or the reports of a CI run."""

    at: float = 0
    digest: str = ""
    deleted: bool = False
    reporters: tuple[str, ...] = ()
