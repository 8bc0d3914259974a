"""How sessions stand, on whichever seats they live."""

from collections.abc import Sequence

from registry import Ref
from router.errors import RouterError
from router.operations.coordinating import errands
from router.operations.coordinating.family import Family
from router.operations.coordinating.verbs import Answer
from router.wiring import Seat

ENDED = ("closed", "deleted")


def look(seat: Seat, refs: Sequence[Ref]) -> list[Answer]:
    """One question for each seat. One that does not answer hides no other's sessions."""
    family = Family(seat)
    seats = {ref: family.seat_of(ref) for ref in refs}
    seen: dict[Ref, Answer] = {}
    for where in set(seats.values()):
        there = tuple(ref for ref in seats if seats[ref] == where)
        seen |= zip(there, _look_on(seat, where, there), strict=True)
    return [seen[ref] for ref in refs]


def _look_on(seat: Seat, where: str, refs: tuple[Ref, ...]) -> list[Answer]:
    try:
        sessions: list[Answer] = errands.carry(seat, where, errands.Look(refs))["sessions"]
    except RouterError as error:
        if not where:
            raise
        sessions = [{"ref": str(ref), "state": "unreachable", "reason": str(error)} for ref in refs]
    return [session | {"seat": where} for session in sessions] if where else sessions
