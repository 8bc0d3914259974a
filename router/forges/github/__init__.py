"""GitHub and GitHub Enterprise."""

from registry.refs import Ref
from router.forges.base import Forge, RepoApi, Webhook


class GitHub(Forge):
    kind = "github"
    title = "GitHub"
    host_pattern = r"github|\bghe\b"
    page_pattern = "/pull"
    delivery_headers = ("x-github-delivery",)
    read_scopes = "read access to issues, pull requests, commit statuses and Actions"
    hook_scopes = "the scope admin:repo_hook, or write access to Webhooks"

    def webhook(self) -> Webhook:
        from router.forges.github import webhook

        return webhook

    def api(self) -> type[RepoApi]:
        from router.forges.github.api import GitHubApi

        return GitHubApi

    def auth_headers(self, token: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"}

    def web_path(self, ref: Ref, pull: bool) -> str:
        return f"{'pull' if pull else 'issues'}/{ref.number}"
