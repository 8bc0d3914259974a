"""The `/router` commands in a comment."""

import re

from router.routing.markdown import prose

_COMMAND = re.compile(r"/router\s+(start|stop|pause|resume|approve)")


def commands_in(text: str) -> tuple[str, ...]:
    """The verbs, in lower case and in order, of the commands that stand alone on a line of prose."""
    if "/router" not in text.lower():
        return ()
    return tuple(found[1] for line in prose(text) if (found := _COMMAND.fullmatch(line.strip().lower())))
