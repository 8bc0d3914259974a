"""Why a forge gave no usable answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from router.errors import RouterError

GONE = (404, 410)
NOT_OFFERED = (403, *GONE)  # by the server, by a proxy before it, or to this token
LIMITED = 429  # whichever status the forge gave


class ForgeError(RouterError):
    """`status` is that of the forge's refusal, or 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ForgeError as error:
        if error.status not in statuses:
            raise
