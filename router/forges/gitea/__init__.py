"""Gitea and Forgejo."""

from __future__ import annotations

import ipaddress
from typing import TYPE_CHECKING

from registry.refs import Ref, Repo
from router.forges.base import Forge, RepoApi, Webhook

if TYPE_CHECKING:
    from router.forges.writing import RepoWriter


class Gitea(Forge):
    kind = "gitea"
    title = "Gitea"
    host_pattern = ""  # any server that no other kind claims
    page_pattern = "/pulls"
    delivery_headers = ("x-gitea-delivery", "x-forgejo-delivery")
    read_scopes = "the scopes read:issue and read:repository"
    hook_scopes = "the scope write:repository"
    write_scopes = "the scopes write:issue, write:repository and read:user"
    lists_closing_references = False
    sends_review_ids = False

    def webhook(self) -> Webhook:
        from router.forges.gitea import webhook

        return webhook

    def api(self) -> type[RepoApi]:
        from router.forges.gitea.api import GiteaApi

        return GiteaApi

    def writer(self) -> type[RepoWriter]:
        from router.forges.gitea.writer import GiteaWriter

        return GiteaWriter

    def auth_headers(self, token: str) -> dict[str, str]:
        return {"Authorization": f"token {token}"}

    def web_path(self, ref: Ref, pull: bool) -> str:
        return f"{'pulls' if pull else 'issues'}/{ref.number}"

    def mentioned_path(self, repo: Repo, path: str, in_url: bool) -> str:
        return "/".join(path.split("/")[-2:]) if in_url else path  # it may be served under a folder

    def webhook_advice(self, listen_host: str) -> str | None:
        try:
            address = ipaddress.ip_address(listen_host.replace("localhost", "127.0.0.1"))
        except ValueError:
            return None
        if address.is_global:
            return None
        hosts = "loopback" if address.is_loopback else "loopback,private" if address.is_unspecified else address
        return f"without a public proxy, set ALLOWED_HOST_LIST = external,{hosts} under [webhook] in Gitea's app.ini"
