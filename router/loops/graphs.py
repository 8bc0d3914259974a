"""A graph of nodes, read from TOML and checked, and the pair of graphs that a repository uses."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from registry import Repo
from router.config import Config
from router.config.loading import read_toml
from router.config.values import choose, convert
from router.errors import ConfigError

END = "complete"
MAX_NODES = 200
_SHIPPED = Path(__file__).parent

Gate = Literal["artifacts", "verdict", "approval", "inner-loops"]


@dataclass(frozen=True)
class Artifact:
    file: str  # within the work item's folder of specs; `{pr}` is a pull request's own folder there
    sections: tuple[str, ...] = ()


@dataclass(frozen=True)
class Node:
    assignment: str
    on_pass: str
    on_fail: str | None = None
    gate: Gate = "artifacts"
    artifacts: tuple[Artifact, ...] = ()
    optional: bool = False


@dataclass(frozen=True)
class Graph:
    name: str
    nodes: dict[str, Node]
    pull_requests: Path | None = None

    @property
    def start(self) -> str:
        return next(iter(self.nodes))

    def ahead(self, name: str) -> list[str]:
        """Return this node and those that follow it along `on_pass`, up to the end or the first repeat."""
        path: list[str] = []
        while name in self.nodes and name not in path:
            path.append(name)
            name = self.nodes[name].on_pass
        return path


class Graphs(NamedTuple):
    outer: Graph
    inner: Graph

    def of(self, pull: bool) -> Graph:
        return self.inner if pull else self.outer


def configured(config: Config) -> dict[Repo, Graphs]:
    """Load the graphs of each repository that has a `loop`."""
    found = {}
    for index, entry in enumerate(config.repos):
        try:
            if entry.loop:
                found[config.repo_of(entry)] = _load_pair(entry.loop, config.folder)
        except ConfigError as error:
            raise ConfigError(f"repos[{index}].loop: {error}") from None
    return found


def load(file: Path, inner: bool = False) -> Graph:
    try:
        if not file.is_file():
            raise ConfigError('is not a file; a loop is "standard" or the path of a graph')
        graph = _resolved(convert(read_toml(file), Graph, "", file.parent))
        _check_paths(graph)
        for name, node in graph.nodes.items():
            _check_node(f"nodes.{name}", node, inner)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return graph


def _load_pair(loop: str, folder: Path) -> Graphs:
    outer = load(_SHIPPED / "work-item.toml" if loop.lower() == "standard" else convert(loop, Path, "it", folder))
    return Graphs(outer, load(outer.pull_requests or _SHIPPED / "pull-request.toml", inner=True))


def _resolved(graph: Graph) -> Graph:
    """Check the nodes' names, and return the graph with each edge spelled exactly like its node."""
    if not 0 < len(graph.nodes) <= MAX_NODES:
        raise ConfigError(f"nodes must hold from 1 to {MAX_NODES} nodes")
    nodes, names = {}, [*graph.nodes, END]
    for name, node in graph.nodes.items():
        if name.lower() == END or not re.fullmatch(r"\w[\w-]{0,63}", name):
            raise ConfigError(f"nodes.{name}: a name is up to 64 letters, digits, '-' and '_', and {END!r} is built in")
        on_fail = node.on_fail and choose(node.on_fail, graph.nodes, f"nodes.{name}.on_fail")
        nodes[name] = replace(node, on_pass=choose(node.on_pass, names, f"nodes.{name}.on_pass"), on_fail=on_fail)
    return replace(graph, nodes=nodes)


def _check_paths(graph: Graph) -> None:
    reached = _reachable(graph)
    for name in graph.nodes:
        if name not in reached:
            raise ConfigError(f"nodes.{name} is unreachable: no way leads to it from {graph.start}, the first node")
    for name in graph.nodes:
        last = graph.ahead(name)[-1]
        if (again := graph.nodes[last].on_pass) != END:
            raise ConfigError(f"nodes.{name} has no way to {END}: nodes.{last}.on_pass leads back to {again}")


def _reachable(graph: Graph) -> list[str]:
    reached = [graph.start]
    for name in reached:
        edges = {graph.nodes[name].on_pass, graph.nodes[name].on_fail}
        reached += [other for other in graph.nodes if other in edges and other not in reached]
    return reached


def _check_node(key: str, node: Node, inner: bool) -> None:
    if node.gate == "inner-loops" and inner:
        raise ConfigError(f"{key}.gate cannot be 'inner-loops': a pull request has none")
    if node.gate == "verdict" and not node.artifacts:
        raise ConfigError(f"{key}.artifacts is missing: the verdict is read from the first of them")
    for index, artifact in enumerate(node.artifacts):
        path = PurePosixPath(artifact.file)
        if path.is_absolute() or ".." in path.parts:
            raise ConfigError(f"{key}.artifacts[{index}].file must lie within the folder of specs")
