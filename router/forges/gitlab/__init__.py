"""GitLab."""

from __future__ import annotations

from typing import TYPE_CHECKING

from registry.refs import Ref, Repo
from router.forges.base import Forge, RepoApi, Webhook

if TYPE_CHECKING:
    from router.forges.writing import RepoWriter


class GitLab(Forge):
    kind = "gitlab"
    title = "GitLab"
    host_pattern = "gitlab"
    page_pattern = "/-/.*|/merge_requests"
    delivery_headers = ("idempotency-key", "x-gitlab-event-uuid")
    read_scopes = "the scope read_api"
    hook_scopes = "the scope api"
    write_scopes = "the scope api"
    longest_post = 1_000_000
    nests_groups = True
    closing_keyword = "(?:(?:[Cc]los|[Rr]esolv)(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Ii]mplement(?:s|ed|ing)?)"
    closing_filler = r"(?:issues?\s++)?"
    closing_separator = r"\s*+,?\s*+(?:and\s++)?(?:issues?\s++)?"
    sends_review_ids = False

    def webhook(self) -> Webhook:
        from router.forges.gitlab import webhook

        return webhook

    def api(self) -> type[RepoApi]:
        from router.forges.gitlab.api import GitLabApi

        return GitLabApi

    def writer(self) -> type[RepoWriter]:
        from router.forges.gitlab.writer import GitLabWriter

        return GitLabWriter

    def auth_headers(self, token: str) -> dict[str, str]:
        return {"PRIVATE-TOKEN": token}

    def web_path(self, ref: Ref, pull: bool) -> str:
        return f"-/{'merge_requests' if pull or ref.merge_request else 'issues'}/{ref.number}"

    def pull_ref(self, repo: Repo, number: int) -> Ref:
        return Ref(repo, number, merge_request=True)

    def git_head_ref(self, pull: Ref) -> str:
        return f"refs/merge-requests/{pull.number}/head"

    def mentioned_path(self, repo: Repo, path: str, in_url: bool) -> str:
        return path if "/" in path else f"{repo.path.rpartition('/')[0]}/{path}"  # a project of the same group
