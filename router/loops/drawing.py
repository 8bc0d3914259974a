"""A loop's graph with the pointer on it: as data, as text and as Mermaid."""

from typing import Any

from router.loops.graphs import END
from router.loops.loop import Loop

_MARKS = {"done": "✓", "skipped": "–", "current": "▶", "ahead": " "}


def nodes(loop: Loop) -> list[dict[str, Any]]:
    """In the order of the graph's file, and then the end."""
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
    width, lines = max(len(each["name"]) for each in drawn), []
    for each, following in zip(drawn, [*(each["name"] for each in drawn[1:]), END], strict=True):
        notes = []
        if node := loop.graph.nodes.get(each["name"]):
            notes = [node.gate, "optional" * node.optional, f"pass → {node.on_pass}" * (node.on_pass != following)]
            notes.append(f"fail → {node.on_fail}" if node.on_fail else "")
        lines.append(f"{_MARKS[each['progress']]} {each['name']:<{width}}  {', '.join(filter(None, notes))}".rstrip())
    return "\n".join(lines)


def as_mermaid(loop: Loop) -> str:
    """Nodes go by number, since Mermaid keeps names such as `end` for itself."""
    ids = {each["name"]: f"n{number}" for number, each in enumerate(nodes(loop))}
    lines = [f'{ids[each["name"]]}["{each["name"]}"]:::{each["progress"]}' for each in nodes(loop)]
    lines += [f"{ids[e['from']]} {'-->' if e['on'] == 'pass' else '-. fail .->'} {ids[e['to']]}" for e in edges(loop)]
    lines += ["classDef current stroke-width:4px,font-weight:bold", "classDef skipped stroke-dasharray:4"]
    return "\n  ".join(["flowchart TD", *lines, "classDef done opacity:0.6"])


def _progress(loop: Loop) -> dict[str, str]:
    progress = {}
    for step in loop.state.trail:
        if step.action in ("passed", "approved", "skipped"):
            progress[step.node] = "skipped" if step.action == "skipped" else "done"
        progress |= dict.fromkeys(step.skipped, "skipped")
    for name in loop.graph.ahead(loop.state.node):
        progress[name] = "skipped" if name in loop.state.skips else "ahead"
    return progress | {loop.state.node: "current"}
