"""One reader for each kind of forge."""

from router.forges.base import RepoApi
from router.forges.building import Origin
from router.forges.gitea.api import GiteaApi
from router.forges.github.api import GitHubApi
from router.forges.gitlab.api import GitLabApi
from router.forges.http import Client

_READERS: dict[str, type[RepoApi]] = {"github": GitHubApi, "gitea": GiteaApi, "gitlab": GitLabApi}


def reader_for(client: Client, origin: Origin) -> RepoApi:
    return _READERS[origin.repo.provider](client, origin)
