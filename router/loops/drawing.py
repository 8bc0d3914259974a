"""A loop's graph with the pointer on it: as data, as text and as Mermaid."""

from collections.abc import Iterator
from typing import Any

from router.loops.graphs import END, Node
from router.loops.loop import Loop

_MARKS = {"done": "✓", "skipped": "–", "current": "▶", "ahead": " "}
_ARROWS = {"pass": "-->", "fail": "-. fail .->"}
_STYLES = (
    "classDef current stroke-width:4px,font-weight:bold",
    "classDef skipped stroke-dasharray:4",
    "classDef done opacity:0.6",
)


def nodes(loop: Loop) -> list[dict[str, Any]]:
    """Return the nodes with their progress, in the order of the graph's file, followed by the end."""
    progress = _progress(loop)
    described = [(name, node.gate, node.optional) for name, node in loop.graph.nodes.items()]
    return [
        {"name": name, "gate": gate, "optional": optional, "progress": progress.get(name, "ahead")}
        for name, gate, optional in [*described, (END, None, False)]
    ]


def edges(loop: Loop) -> list[dict[str, str]]:
    return [
        {"from": name, "to": to, "on": on}
        for name, node in loop.graph.nodes.items()
        for on, to in (("pass", node.on_pass), ("fail", node.on_fail))
        if to
    ]


def as_text(loop: Loop) -> str:
    drawn = nodes(loop)
    names = [each["name"] for each in drawn]
    width, lines = max(map(len, names)), []
    for each, next_line in zip(drawn, [*names[1:], END], strict=True):
        node = loop.graph.nodes.get(each["name"])
        notes = ", ".join(_notes(node, next_line)) if node else ""
        lines.append(f"{_MARKS[each['progress']]} {each['name']:<{width}}  {notes}".rstrip())
    return "\n".join(lines)


def as_mermaid(loop: Loop) -> str:
    """Return the graph as a Mermaid flowchart. Nodes are numbered, since Mermaid reserves names such as `end`."""
    drawn = nodes(loop)
    ids = {each["name"]: f"n{number}" for number, each in enumerate(drawn)}
    boxes = [f'{ids[each["name"]]}["{each["name"]}"]:::{each["progress"]}' for each in drawn]
    arrows = [f"{ids[edge['from']]} {_ARROWS[edge['on']]} {ids[edge['to']]}" for edge in edges(loop)]
    return "\n  ".join(["flowchart TD", *boxes, *arrows, *_STYLES])


def _notes(node: Node, next_line: str) -> Iterator[str]:
    yield node.gate
    if node.optional:
        yield "optional"
    if node.on_pass != next_line:
        yield f"pass → {node.on_pass}"
    if node.on_fail:
        yield f"fail → {node.on_fail}"


def _progress(loop: Loop) -> dict[str, str]:
    progress = {}
    for step in loop.state.trail:
        if step.action in ("passed", "approved", "skipped"):
            progress[step.node] = "skipped" if step.action == "skipped" else "done"
        progress |= dict.fromkeys(step.skipped, "skipped")
    for name in loop.graph.ahead(loop.state.node):
        progress[name] = "skipped" if name in loop.state.skips else "ahead"
    return progress | {loop.state.node: "current"}
