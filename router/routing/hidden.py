"""Removes from Markdown what a forge's page does not show, so that an agent reads only what a person could have."""

import re
from functools import cache, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from router.routing.markdown import MAX_CHARACTERS, source_lines

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline

Span = tuple[int, int]

_MAY_HIDE = re.compile(r"[<\[]|```|~~~")
_HTML = re.compile(
    r"<!--(?:-?>|.*?(?:-->|(?P<open>\Z)))"
    r"|<(?P<raw>script|style|template|noscript|iframe|object|title)\b.*?(?:</(?P=raw)\s*>|\Z)"
    r"|<[?!].*?(?:>|\Z)"
    r"""|</?[a-z][^\s/>]*+(?P<attributes>(?:"[^"]*+"|'[^']*+'|[^>])*+)(?:>|\Z)""",
    re.DOTALL | re.IGNORECASE,
)
_ATTRIBUTE = re.compile(r"""\s*([^\s=/]+)(?:\s*=\s*("[^"]*"|'[^']*'|\S*))?""")
_SHOWN_ATTRIBUTES = ("href", "src", "open")  # a link and a picture can be followed, so their addresses stay
_FENCE_INFO = re.compile(r"(?:`{3,}|~{3,})[ \t]*[^\s]*(.*)")


class Visible(NamedTuple):
    text: str
    hid_some: bool = False
    unread: int = 0  # the characters past the parser's limits, which are left out too


@lru_cache(maxsize=64)
def _visible(source: str) -> str:
    kept, position = [], 0
    for start, end in sorted(_hidden_spans(source)):
        kept.append(source[position:start])
        position = max(position, end)
    return "".join([*kept, source[position:]])


def visible(text: str) -> Visible:
    """Return the text without HTML comments and attributes, unused link definitions, alt texts and link titles.

    Code stays as it is, and so does `<details>`, which a click opens.
    """
    if not _MAY_HIDE.search(text):
        return Visible(text)
    lines, rest = source_lines(text)
    source = "\n".join(lines) or rest[:MAX_CHARACTERS]
    shown = _visible(source)
    return Visible(shown, shown.split() != source.split(), len(rest) - (0 if any(lines) else len(source)))


def _hidden_spans(source: str) -> list[Span]:
    starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    env: dict[str, Any] = {"used": set()}
    spans: list[Span] = []
    for block in _parser().parse(source, env):
        start, end = (starts[line] for line in block.map or (0, 0))
        if block.type == "html_block":
            spans += _in_html(source, start, end, hides_rest=True)
        elif block.type == "fence" and (info := _FENCE_INFO.search(source, start, end)):
            spans.append(info.span(1))
        elif block.type == "inline":
            spans += _in_paragraph(source, start, end, block.content, env)
    for label, definition in [*env.get("references", {}).items(), *(("", d) for d in env.get("duplicate_refs", ()))]:
        start, end = (starts[line] for line in definition["map"])
        if label in env["used"]:  # its address is that of a link on the page, so only its title goes
            target = re.compile(r"\]:[\s>]*\S+").search(source, start, end)
            start, end = (target.end() if target else start), end - 1
        spans.append((start, end))
    return spans


def _in_html(source: str, start: int, end: int, hides_rest: bool = False) -> list[Span]:
    """Return the hidden parts of some HTML. With `hides_rest`, a comment that is left open hides all that follows."""
    spans = []
    for found in _HTML.finditer(source, start, end):
        if found["attributes"] is None:
            spans.append((found.start(), len(source) if hides_rest and found["open"] is not None else found.end()))
            continue
        for attribute in _ATTRIBUTE.finditer(source, *found.span("attributes")):
            if attribute[1].lower() not in _SHOWN_ATTRIBUTES or len((attribute[2] or "").split()) > 1:
                spans.append(attribute.span())
    return spans


def _in_paragraph(source: str, start: int, end: int, content: str, env: dict[str, Any]) -> list[Span]:
    """Return the hidden parts of a paragraph. `content` is its text without the marks of its quote or list."""
    if not _MAY_HIDE.search(content):
        return []
    places: list[int] = []  # for each character of the content, its place in the source
    for raw, line in zip(source[start:end].split("\n"), content.split("\n"), strict=False):
        offset = start + raw.rfind(line.strip()) - (len(line) - len(line.lstrip()))
        places += range(offset, offset + len(line) + 1)
        start += len(raw) + 1
    env |= {"content": content, "hidden": []}
    _parser().inline.parse(content, _parser(), env, [])
    return [(places[first], places[last - 1] + 1) for first, last in env["hidden"] if first < last]


def _hidden_in_link(state: "StateInline", start: int, is_image: bool) -> list[Span]:
    """Return the alt text and the title of the link or image that has just been parsed."""
    helpers, text, end = state.md.helpers, state.src, state.pos
    label_end = helpers.parseLinkLabel(state, start + is_image)
    spans = [(start + 2, label_end)] if is_image else []
    if text[label_end + 1 : end].startswith("("):
        address = end - len(text[label_end + 2 : end].lstrip())
        return [*spans, (helpers.parseLinkDestination(text, address, end).pos or address, end - 1)]
    from markdown_it.common.utils import normalizeReference

    state.env["used"].add(normalizeReference(text[label_end + 2 : end - 1] or text[start + 1 + is_image : label_end]))
    return spans


@cache
def _parser() -> "MarkdownIt":
    """Return a parser of blocks, whose rules for links, images and HTML note in `env` what they would hide."""
    from markdown_it import MarkdownIt, rules_inline  # slow to import, and most commands do without it

    def noting(name: str) -> Any:
        def rule(state: "StateInline", silent: bool) -> bool:
            start, text = state.pos, state.src
            matched = bool(getattr(rules_inline, name)(state, silent))
            if matched and not silent and text is state.env["content"]:  # an alt text is parsed as a text of its own
                is_html = name == "html_inline"
                hidden = _in_html(text, start, state.pos) if is_html else _hidden_in_link(state, start, name == "image")
                state.env["hidden"] += hidden
            return matched

        return rule

    parser = MarkdownIt("commonmark").disable(["inline", "text_join", "emphasis"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    for name in ("link", "image", "html_inline"):
        parser.inline.ruler.at(name, noting(name))
    return parser
