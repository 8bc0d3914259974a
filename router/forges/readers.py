"""One reader for each kind of forge."""

from router.forges.base import Reader
from router.forges.building import Origin
from router.forges.gitea.api import GiteaReader
from router.forges.github.api import GitHubReader
from router.forges.gitlab.api import GitLabReader
from router.forges.http import Api

_READERS: dict[str, type[Reader]] = {"github": GitHubReader, "gitea": GiteaReader, "gitlab": GitLabReader}


def reader_for(api: Api, origin: Origin) -> Reader:
    return _READERS[origin.repo.provider](api, origin)
