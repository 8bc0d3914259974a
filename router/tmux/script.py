"""Writing tmux's command language and its formats, so that every value stays text."""

import re

NOW = "#{T:#{l:%s}}"  # the server's Unix time, in whole seconds

_SPECIAL = re.compile(r'[\x00-\x1f"$\\~\x7f\udc80-\udcff]')
_HASHES = re.compile(r"#(?!#*\[)")  # tmux leaves a run of hashes before `[` as it is


def command(*words: object) -> str:
    return " ".join('"' + _SPECIAL.sub(_octal, str(word)) + '"' for word in words)


def chain(*commands: str) -> str:
    """Commands that the server runs without a break. One that fails ends the chain."""
    return " ; ".join(filter(None, commands))


def when(condition: str, *commands: str, target: str = "") -> str:
    """Check a format and act on it, without a break between the two.

    Whatever changes anything goes in here: should our death cut the script short, an open brace makes it void.
    """
    check = command("if-shell", "-F", *(("-t", target) if target else ()), condition)
    return f"{check} {{ {chain(*commands)} }}"


def literal(text: str) -> str:
    """Text for an argument that tmux expands as a format."""
    return _HASHES.sub("##", text)


def equals(variable: str, value: object) -> str:
    escaped = literal(str(value)).replace(",", "#,").replace("}", "#}")
    return f"#{{==:{variable},{escaped}}}"


def all_of(first: str, *rest: str) -> str:
    return f"#{{&&:{first},{all_of(*rest)}}}" if rest else first


def before(deadline: float) -> str:
    """True until this Unix time, by the server's clock when it gets to the command."""
    return f"#{{e|<=:{NOW},{int(deadline)}}}"


def _octal(match: re.Match[str]) -> str:
    return f"\\{ord(match[0]) & 0xFF:03o}"
