"""The part of a CI log that says why it failed."""

import re

LINES = 60
CHARACTERS = 6000

_NOISE = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]"  # colours
    r"|^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?"  # a runner's time stamp
    r"|section_(?:start|end):\d+:\S*"
)


def ending(log: str) -> str:
    """Up to the last error that GitHub marked: what follows is the runner cleaning up."""
    lines = [_NOISE.sub("", line).rstrip().rpartition("\r")[2] for line in log.split("\n")]
    last = max((number for number, line in enumerate(lines) if line.startswith("##[error]")), default=len(lines))
    return "\n".join([line for line in lines[: last + 1] if line][-LINES:])[-CHARACTERS:]
