"""Finds the prose in Markdown: what is neither code nor an HTML comment. Time is linear in the text's length."""

import re
from collections import defaultdict, deque

MAX_NESTING = 20  # of quotes and lists; deeper markers are read as text
_CODE = "\ufffc"  # stands for a code span, so that the words around it do not join up
_QUOTE = 0  # among containers; a list item is its indent

_OPENER = re.compile(r" {0,3}(?:(>) ?|(?:[-+*]|[0-9]{1,9}[.)])(?: {1,4}(?! )| ))")
_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,}+)")
_ONE_LINE_BLOCK = re.compile(r" {0,3}(?:#{1,6}(?: |$)|[-=_*]++ *+$)")
_PARAGRAPH_END = re.compile(r"\n[ >]*+(?:\n|`{3,}+(?!.*`)|~~~|<!--|(?:[-+*]|1[.)]|#{1,6}) )|\Z")
_HIDER = re.compile(r"\\[\\`<]|`+|<!(?=--)|<(?:pre|code)(?=[\s>])", re.ASCII | re.IGNORECASE)
_CLOSERS = {"<!": "-->", "<pre": "</pre>", "<code": "</code>"}


def prose(text: str) -> list[str]:
    """The lines outside blocks of code, without their code spans and comments. Quote and list markers stay."""
    plain = "\n" + text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").expandtabs(4) + "\n"
    blocks, spans, lines, start = _Blocks(), _Spans(plain), [], 0
    while start < len(plain):
        end = plain.index("\n", start)
        if blocks.is_prose(plain[start:end]):
            line, end = spans.visible(start, end, blocks.in_paragraph)
            lines.append(line)
            blocks.in_paragraph &= bool(line.strip())
        start = end + 1
    return lines


class _Blocks:
    """Follows quotes, lists and fences from line to line, since they decide what an indent means."""

    def __init__(self) -> None:
        self.in_paragraph = False
        self._containers: list[int] = []
        self._fence = ""

    def is_prose(self, line: str) -> bool:
        kept, rest = self._continued(line)
        if self._fence and len(kept) == len(self._containers):
            mark = rest.strip(" ")
            if _FENCE.match(rest) and mark.startswith(self._fence) and not mark.strip(mark[0]):
                self._fence = ""
            return False
        while len(kept) < MAX_NESTING and (opener := _OPENER.match(rest)):
            kept.append(_QUOTE if opener[1] else opener.end())
            rest, self.in_paragraph = rest[opener.end() :], False
        fence = _FENCE.match(rest)
        self._fence = fence[1] if fence else ""
        is_prose = bool(rest.strip(" ")) and not fence and (self.in_paragraph or not rest.startswith("    "))
        is_paragraph = is_prose and not _ONE_LINE_BLOCK.match(rest)
        if not (is_paragraph and self.in_paragraph):  # a paragraph may run on without its containers' markers
            self._containers = kept
        self.in_paragraph = is_paragraph
        return is_prose

    def _continued(self, line: str) -> tuple[list[int], str]:
        """The containers that this line is still in, and what follows their markers."""
        for depth, container in enumerate(self._containers):
            if container != _QUOTE and not line[:container].strip(" "):
                line = line[container:]
            elif container == _QUOTE and (opener := _OPENER.match(line)) and opener[1]:
                line = line[opener.end() :]
            else:
                return self._containers[:depth], line
        return self._containers[:], line


class _Spans:
    """Skips code spans and comments, which may run over several lines. No stretch of text is searched twice."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._paragraph_end = -1
        self._unclosed: set[str] = set()
        self._ticks: dict[int, deque[int]] = defaultdict(deque)
        for run in re.finditer("`+", text):
            self._ticks[len(run[0])].append(run.end())

    def visible(self, start: int, end: int, in_paragraph: bool) -> tuple[str, int]:
        """What shows of the line from `start` to `end`, and its end, which is later if a span runs on."""
        parts, position = [], start
        while hider := _HIDER.search(self._text, position, end + 1):
            if hider[0].startswith("`"):
                after = self._after_code(hider, None if in_paragraph else end)
            else:
                after = self._after_html(hider)
            position = after or hider.end()
            if after:
                parts += [self._text[start : hider.start()], " " if hider[0] == "<!" else _CODE]
                start, end = after, end if after <= end else self._text.index("\n", after)
        return "".join([*parts, self._text[start:end]]), end

    def _after_code(self, opener: re.Match[str], limit: int | None) -> int | None:
        if self._paragraph_end < opener.end() and (found := _PARAGRAPH_END.search(self._text, opener.end())):
            self._paragraph_end = found.start()
        closers = self._ticks[len(opener[0])]
        while closers and closers[0] <= opener.end():
            closers.popleft()
        return closers[0] if closers and closers[0] <= (limit or self._paragraph_end) else None

    def _after_html(self, opener: re.Match[str]) -> int | None:
        closer = _CLOSERS.get(opener[0].lower())
        if closer and closer not in self._unclosed:
            if found := re.compile(closer, _HIDER.flags).search(self._text, opener.end()):
                return found.end()
            self._unclosed.add(closer)
        # Left open, one that starts a line hides all the rest, and any other is plain text.
        before = self._text[max(0, opener.start() - 4) : opener.start()]
        return len(self._text) - 1 if closer and before.rstrip(" ").endswith("\n") else None
