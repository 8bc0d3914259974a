"""One reader for each kind of forge."""

from router.forges.building import Origin
from router.polling.api import Api
from router.polling.readers.contract import Reader
from router.polling.readers.gitea import GiteaReader
from router.polling.readers.github import GitHubReader
from router.polling.readers.gitlab import GitLabReader

_READERS: dict[str, type[Reader]] = {"github": GitHubReader, "gitea": GiteaReader, "gitlab": GitLabReader}


def reader_for(api: Api, origin: Origin) -> Reader:
    return _READERS[origin.repo.provider](api, origin)
