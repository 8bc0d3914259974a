"""The errors that the store raises."""

from pathlib import Path

from registry.refs import Ref


class StoreError(Exception):
    """A record could not be read or changed."""


class NoRecord(StoreError):
    def __init__(self, ref: Ref, listed_under: str | None = None) -> None:
        hint = f"; it is listed under {listed_under}" if listed_under else ""
        super().__init__(f"there is no record for {ref}{hint}")


class Unreadable(StoreError):
    """A file that is not a record. It is left as it is."""

    ref: Ref | None = None  # the record that was asked for

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} cannot be read: {cause}")
        self.path = path
