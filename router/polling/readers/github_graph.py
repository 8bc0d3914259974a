"""What only GitHub's GraphQL API knows."""

from msgspec import Struct, field

from registry.refs import Ref, Repo
from router.forges.decoding import Name, Number, Time, seconds
from router.polling.api import Api

_CLOSES = """pullRequest(number: $number) {
  closingIssuesReferences(first: 50) { nodes { number repository { nameWithOwner } } }
}"""
_EDITS = """lastEditedAt
  timelineItems(last: 1, itemTypes: RENAMED_TITLE_EVENT) { nodes { ... on RenamedTitleEvent { createdAt } } }"""
_REWORDED = f"issueOrPullRequest(number: $number) {{ ... on Issue {{ {_EDITS} }} ... on PullRequest {{ {_EDITS} }} }}"


class _Home(Struct, rename="camel"):
    name_with_owner: Name


class _Node(Struct, rename="camel"):
    number: Number | None = None
    repository: _Home | None = None
    created_at: Time = None


class _Nodes(Struct):
    nodes: list[_Node | None] = []


class _Item(Struct, rename="camel"):
    closing_issues_references: _Nodes | None = None
    last_edited_at: Time = None
    timeline_items: _Nodes = field(default_factory=_Nodes)


class _Data(Struct):
    repository: dict[str, _Item | None] | None = None


class _Answer(Struct):
    data: _Data | None = None


def closing_references(api: Api, pull: Ref) -> tuple[Ref, ...] | None:
    """By keyword, and as linked by hand."""
    item = _ask(api, pull, _CLOSES)
    if not (item and item.closing_issues_references):
        return None
    return tuple(
        Ref(
            Repo("github", pull.repo.host, node.repository.name_with_owner) if node.repository else pull.repo,
            node.number,
        )
        for node in item.closing_issues_references.nodes
        if node and node.number
    )


def reworded_at(api: Api, ref: Ref) -> float | None:
    """When the title or body last changed; 0 if never."""
    if not (item := _ask(api, ref, _REWORDED)):
        return None
    return max(
        [seconds(item.last_edited_at), *(seconds(node.created_at) for node in item.timeline_items.nodes if node)]
    )


def _ask(api: Api, ref: Ref, selection: str) -> _Item | None:
    owner, name = ref.repo.path.split("/")
    head = "query($owner: String!, $name: String!, $number: Int!)"
    query = f"{head} {{ repository(owner: $owner, name: $name) {{ {selection} }} }}"
    url = api.transport.forge.api.removesuffix("/v3") + "/graphql"
    data = api.post(
        url, {"query": query, "variables": {"owner": owner, "name": name, "number": ref.number}}, _Answer
    ).data
    return next(iter(data.repository.values()), None) if data and data.repository else None
