"""The work items that a pull request says it closes, by keyword or by its branch's name."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain

from registry.refs import Ref, RefError
from router.forges import FORGES, forge_of
from router.routing.markdown import MAX_CHARACTERS, prose

MAX_LINKS = 50

_NUMBER = r"(?P<number>[0-9]{1,18})(?![^\W_])"
_SHORT = re.compile(rf"(?:(?P<path>[\w.+/-]{{1,255}}+)?#|GH-){_NUMBER}", re.IGNORECASE)
_URL = re.compile(
    r"(?:<|\[[^\[\]]{0,255}+\]\()?"  # bare, in angle brackets, or as a link's target
    r"https?://(?P<host>[\w.:\[\]-]{1,255}+)/(?P<path>[\w.+/-]{1,255}?)(?:/-)?/(?:issues|work_items)/"
    rf"{_NUMBER}/?(?:[#?][\w=&%-]*+)?[>)]?",
    re.IGNORECASE,
)
_ANY_NUMBER = re.compile(r"(?:#|GH-|/issues/|/work_items/)[0-9]", re.IGNORECASE)
_BRANCH = re.compile(rf"(?<![^\W_])issue[-_/]?{_NUMBER}", re.IGNORECASE)


def linked_items(pr: Ref, title: str, body: str, branch: str) -> tuple[Ref, ...]:
    """Return the first `MAX_LINKS` items that the pull request names, in order, each once, and never itself."""
    found: dict[Ref, None] = {}
    for mention in _mentions(pr, title, body, branch):
        if (ref := _resolve(pr, mention.groupdict())) and ref != pr:
            found[ref] = None
        if len(found) == MAX_LINKS:
            break
    return tuple(found)


def _mentions(pr: Ref, title: str, body: str, branch: str) -> Iterator[re.Match[str]]:
    keyword, separator = _closing_patterns(pr.repo.provider)
    # Parsing costs far more than a search, and most texts mention no item.
    texts = (text for text in (title.strip(), body) if _ANY_NUMBER.search(text, 0, MAX_CHARACTERS))
    for line in chain.from_iterable(map(prose, texts)):
        position = 0
        while lead := keyword.search(line, position):
            position = lead.end()
            while lead and (mention := _SHORT.match(line, lead.end()) or _URL.match(line, lead.end())):
                yield mention
                position = mention.end()
                lead = separator.match(line, position) if separator else None
    yield from _BRANCH.finditer(branch)


@cache
def _closing_patterns(kind: str) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    """Compile what precedes the first item that is closed, and what precedes a further one."""
    forge = FORGES[kind]
    keyword = rf"(?<![^\W_])(?<!\w-){forge.closing_keyword}(?::\s*+|\s++){forge.closing_filler}"
    return re.compile(keyword), re.compile(forge.closing_separator) if forge.closing_separator else None


def _resolve(pr: Ref, mention: dict[str, str | None]) -> Ref | None:
    repo, host = pr.repo, mention.get("host")
    if host and _bare(host) != _bare(repo.host):
        return None
    path = forge_of(repo).mentioned_path(repo, mention.get("path") or repo.path, in_url=bool(host))
    try:
        return Ref.parse(f"{repo.provider}:{repo.host}/{path}#{mention['number']}") if "/" in path else None
    except RefError:
        return None


def _bare(host: str) -> str:
    return host.lower().removeprefix("www.").removesuffix(":443").removesuffix(":80")
