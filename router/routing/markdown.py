"""Finds the prose in a forge's Markdown: the text that is neither code nor an HTML comment."""

import html
import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Parsing runs on the planner's thread, and anyone can write a pull request's body.
MAX_CHARACTERS = 65_536  # also GitHub's limit for a body
MAX_LINES = 2_000

_CODE = "\ufffc"  # stands for code, so that the words around it do not join up
_HIDDEN = re.compile(r"<!--(?:-?>|.*?(?:-->|\Z))|<(pre|code)[\s>].*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_BLOCK_TAG = re.compile(r"<(/?)(p|ul|ol|li|h[1-6]|hr|blockquote)(?: [^<>]*)?>", re.IGNORECASE)
_MARKERS = {"li": "- ", **{f"h{level}": "# " for level in range(1, 7)}}


def prose(text: str) -> list[str]:
    """Return the lines of prose. One in a quote starts with `> `, a list item with `- ` and a heading with `# `."""
    page = _HIDDEN.sub(lambda found: _CODE if found[1] else " ", _parser().render(_within_limits(text)))
    lines, quotes, marker = [], 0, ""
    parts = _BLOCK_TAG.split(page)
    for closes, tag, content in zip(["", *parts[1::3]], ["", *parts[2::3]], parts[::3], strict=True):
        if tag.lower() == "blockquote":
            quotes = max(0, quotes + (-1 if closes else 1))
        marker = "" if closes else _MARKERS.get(tag.lower(), marker)
        for line in content.split("\n"):
            if line.strip(f" {_CODE}"):
                lines.append(("> " if quotes else "") + marker + html.unescape(line))
                marker = ""
    return lines


def _within_limits(text: str) -> str:
    """Drop the lines past the limits. Half a line could read as a command, or as another number."""
    whole_lines = text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS].rpartition("\n")[0]
    return "\n".join(re.split(r"\r\n?|\n", whole_lines.removeprefix("\ufeff"), maxsplit=MAX_LINES)[:MAX_LINES])


@cache
def _parser() -> "MarkdownIt":
    """Parse blocks, code and HTML alone: links, emphasis and backslashes stay as they were typed."""
    from markdown_it import MarkdownIt  # slow to import, and most commands do without it

    parser = MarkdownIt("commonmark")
    parser.disable(["link", "image", "autolink", "reference", "emphasis", "entity", "lheading", "newline", "text_join"])
    parser.add_render_rule("text_special", lambda _, tokens, index, *__: html.escape(tokens[index].markup))
    return parser
