"""Reads Markdown as a forge's page shows it: which lines are prose, and what the page hides."""

import html
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from router.events import SELF_MARKER

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Parsing runs on the planner's thread, and anyone can write a pull request's body.
MAX_CHARACTERS = 65_536  # also GitHub's limit for a body
MAX_LINES = 2_000

_CODE = "\ufffc"  # stands for code, so that the words around it do not join up
_NOT_PROSE = re.compile(r"<!--(?:-?>|.*?(?:-->|\Z))|<(pre|code)[\s>].*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_BLOCK_TAG = re.compile(r"<(/?)(p|ul|ol|li|h[1-6]|hr|blockquote)(?:\s[^<>]*)?>", re.IGNORECASE)
_MARKERS = {"li": "- ", **{f"h{level}": "# " for level in range(1, 7)}}
_TRACER = "\ufdd0"  # a non-character, which marks a place in the source so that it can be found on the page
_QUOTE = "> "


def prose(text: str) -> list[str]:
    """Return the lines that are neither code nor an HTML comment.

    One in a quote starts with `> `, a list item with `- ` and a heading with `# `.
    """
    return _prose("\n".join(source_lines(text)[0]))


def own_prose(text: str) -> list[str]:
    """Return the lines of prose that are not in a quote."""
    return [line for line in prose(text) if not line.startswith(_QUOTE)]


def lines_starting_with(word: str, text: str) -> dict[int, str]:
    """Return the lines of plain prose that start with this word, each under its index in `source_lines`."""
    pattern = re.compile(rf"(?<![\w<]){re.escape(word)}", re.IGNORECASE)
    lines = (line.replace(_TRACER, "") for line in source_lines(text)[0])
    traced = "\n".join(pattern.sub(rf"\g<0>{_TRACER}{index}{_TRACER}", line) for index, line in enumerate(lines))
    tracer = re.compile(rf"{_TRACER}([0-9]{{1,4}}){_TRACER}")
    found = ((tracer.match(line, len(word)), line) for line in map(str.strip, _prose(traced)))
    return {int(match[1]): tracer.sub("", line) for match, line in found if match}


@lru_cache(maxsize=8)
def has_self_marker(text: str) -> bool:
    """Return True if the text has the self marker as an HTML comment of its own, outside quotes and code."""
    if SELF_MARKER not in text:
        return False
    lines, rest = source_lines(text)
    marked = [line for line in _prose("\n".join(lines).replace(_TRACER, ""), self_marker=_TRACER) if _TRACER in line]
    marked += [line.lstrip() for line in rest.splitlines() if SELF_MARKER in line]  # a long post ends with it
    return any(not line.startswith(">") for line in marked)


def source_lines(text: str) -> tuple[list[str], str]:
    """Return the whole lines within the limits, and the text past them. Half a line could read as a command."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    fitting = text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS].rpartition("\n")[0]
    lines = fitting.split("\n", MAX_LINES)[:MAX_LINES]
    return lines, text[len("\n".join(lines)) :]


def _prose(source: str, self_marker: str = " ") -> list[str]:
    def stand_in(found: re.Match[str]) -> str:
        if found[0].rstrip().removesuffix("</p>").endswith(SELF_MARKER):  # also after a stray `<code>` or `<!--`
            return self_marker
        return _CODE if found[1] else " "

    lines, quotes, marker = [], 0, ""
    parts = _BLOCK_TAG.split(_NOT_PROSE.sub(stand_in, _parser().render(source)))
    for closes, tag, content in zip(["", *parts[1::3]], ["", *parts[2::3]], parts[::3], strict=True):
        if tag.lower() == "blockquote":
            quotes = max(0, quotes + (-1 if closes else 1))
        marker = "" if closes else _MARKERS.get(tag.lower(), marker)
        for line in content.split("\n"):
            if line.strip(f" {_CODE}"):
                lines.append((_QUOTE if quotes else "") + marker + html.unescape(line))
                marker = ""
    return lines


@cache
def _parser() -> "MarkdownIt":
    """Parse blocks, code and HTML alone: links, emphasis and backslashes stay as they were typed."""
    from markdown_it import MarkdownIt  # slow to import, and most commands do without it

    parser = MarkdownIt("commonmark")
    parser.disable(["link", "image", "autolink", "reference", "emphasis", "entity", "lheading", "newline", "text_join"])
    parser.add_render_rule("text_special", lambda _, tokens, index, *__: html.escape(tokens[index].markup))
    return parser
