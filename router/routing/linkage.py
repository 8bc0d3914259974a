"""The work items that a pull request says it closes, by keyword or by its branch's name."""

import re
from collections.abc import Iterator

from registry.refs import Ref, RefError
from router.routing.markdown import prose

MAX_LINKS = 50

_GITHUB_WORDS = "(?i:close[sd]?|fix(?:e[sd])?|resolve[sd]?)"
_GITLAB_WORDS = "(?:(?:[Cc]los|[Rr]esolv)(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Ii]mplement(?:s|ed|ing)?)"
_GITHUB_KEYWORD = re.compile(rf"(?<![^\W_])(?<!\w-){_GITHUB_WORDS}(?::\s*+|\s++)")
_GITLAB_KEYWORD = re.compile(rf"(?<![^\W_])(?<!\w-){_GITLAB_WORDS}(?::\s*+|\s++)(?:issues?\s++)?")
_GITLAB_LIST = re.compile(r"\s*+,?\s*+(?:and\s++)?(?:issues?\s++)?")
_NUMBER = r"(?P<number>[0-9]{1,18})(?![^\W_])"
_SHORT = re.compile(rf"(?:(?P<path>[\w.+/-]{{1,255}}+)?#|GH-){_NUMBER}", re.IGNORECASE)
_URL = re.compile(
    r"(?:<|\[[^\[\]]{0,255}+\]\()?"  # bare, in angle brackets, or as a link's target
    r"https?://(?P<host>[\w.:\[\]-]{1,255}+)/(?P<path>[\w.+/-]{1,255}?)(?:/-)?/(?:issues|work_items)/"
    rf"{_NUMBER}/?(?:[#?][\w=&%-]*+)?[>)]?",
    re.IGNORECASE,
)
_BRANCH = re.compile(rf"(?<![^\W_])issue[-_/]?{_NUMBER}", re.IGNORECASE)


def linked_items(pr: Ref, title: str, body: str, branch: str) -> tuple[Ref, ...]:
    """In order of appearance, each once, never the PR itself, and the first `MAX_LINKS` at most."""
    found: dict[Ref, None] = {}
    for mention in _mentions(pr, title, body, branch):
        if (ref := _resolve(pr, mention.groupdict())) and ref != pr:
            found[ref] = None
        if len(found) == MAX_LINKS:
            break
    return tuple(found)


def _mentions(pr: Ref, title: str, body: str, branch: str) -> Iterator[re.Match[str]]:
    on_gitlab = pr.repo.provider == "gitlab"
    keyword = _GITLAB_KEYWORD if on_gitlab else _GITHUB_KEYWORD
    for line in prose(title.strip()) + prose(body):
        position = 0
        while lead := keyword.search(line, position):
            position = lead.end()
            while lead and (mention := _SHORT.match(line, lead.end()) or _URL.match(line, lead.end())):
                yield mention
                position = mention.end()
                lead = _GITLAB_LIST.match(line, position) if on_gitlab else None
    yield from _BRANCH.finditer(branch)


def _resolve(pr: Ref, mention: dict[str, str | None]) -> Ref | None:
    repo, host = pr.repo, mention.get("host")
    if host and _bare(host) != _bare(repo.host):
        return None
    path = mention.get("path") or repo.path
    if repo.provider == "gitlab" and "/" not in path:  # a project of the same group
        path = f"{repo.path.rpartition('/')[0]}/{path}"
    elif repo.provider == "gitea" and host:  # it may be served under a folder
        path = "/".join(path.split("/")[-2:])
    try:
        return Ref.parse(f"{repo.provider}:{repo.host}/{path}#{mention['number']}") if "/" in path else None
    except RefError:
        return None


def _bare(host: str) -> str:
    return host.lower().removeprefix("www.").removesuffix(":443").removesuffix(":80")
