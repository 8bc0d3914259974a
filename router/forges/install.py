"""Leaves a repository with one webhook to our URL, with our events and our secret."""

from msgspec import Struct

from router.forges.base import RepoApi
from router.forges.decoding import Id

_COMMON = ("issues", "issue_comment", "pull_request", "status")  # Gitea's `pull_request` includes reviews
_GITHUB = (
    "pull_request_review",
    "pull_request_review_comment",
    "check_run",
    "check_suite",
    "workflow_run",
    "repository",
)
_GITLAB = ("issues", "confidential_issues", "note", "confidential_note", "merge_requests", "pipeline")


class _Target(Struct):
    url: str = ""


class _Hook(Struct):
    id: Id
    url: str | None = None
    config: _Target | None = None

    @property
    def target(self) -> str:
        return ((self.config.url if self.config else self.url) or "").rstrip("/")


def install(api: RepoApi, url: str, secret: str) -> bool:
    """Says whether there was one already. Hooks to other URLs are left alone."""
    client, kind, hooks = api.client, api.origin.repo.provider, f"{api.url}/hooks"
    existing = [hook.id for hook in client.pages(hooks, _Hook, page=1) if hook.target == url]
    # Gitea cannot change a secret. Its new hook is made before the old one goes, so that no event falls between.
    kept = existing[0] if existing and kind != "gitea" else None
    if kept is None:
        client.send("POST", hooks, _settings(kind, url, secret))
    else:
        client.send("PUT" if kind == "gitlab" else "PATCH", f"{hooks}/{kept}", _settings(kind, url, secret))
    for number in existing:
        if number != kept:
            client.send("DELETE", f"{hooks}/{number}")
    return bool(existing)


def _settings(kind: str, url: str, secret: str) -> dict[str, object]:
    if kind == "gitlab":
        return {"url": url, "token": secret, "push_events": False, **{f"{name}_events": True for name in _GITLAB}}
    common = {"active": True, "config": {"url": url, "content_type": "json", "secret": secret}}
    return common | ({"type": "gitea", "events": _COMMON} if kind == "gitea" else {"events": (*_COMMON, *_GITHUB)})
