"""What the router, or an agent, has had to tell the human."""

from typing import Any

from registry.records import timestamp
from router.wiring import Seat


def latest(seat: Seat, audience: str = "human") -> list[dict[str, Any]]:
    """Newest first."""
    return [
        {"at": timestamp(notice.at), "ref": str(notice.ref) if notice.ref else None, "text": notice.text}
        for notice in seat.notices.newest_first(audience)
    ]
