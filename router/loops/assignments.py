"""What a conversation is told when its loop enters a node."""

from pathlib import Path

from router.loops.graphs import Artifact, Node
from router.loops.loop import Loop


def assignment(loop: Loop, within: Path | None = None) -> str:
    """Return the assignment of the loop's current node.

    With `within`, paths are relative to that folder, for a work item whose worktree does not exist yet.
    """
    if not (node := loop.node):
        return f"The loop of {loop.ref} is at {loop.state.node}. It asks nothing more of you."
    cause = f" ({loop.state.cause})" if loop.state.cause else ""
    parts = [f"The loop of {loop.ref} is at {loop.state.node}{cause}.", node.assignment]
    if node.artifacts:
        where = f", within the working folder of {loop.owner}" if within else ""
        files = [_artifact_line(loop.path_of(artifact), artifact, within) for artifact in node.artifacts]
        parts.append("\n".join([f"The gate looks for these Markdown files{where}:", *files]))
    return "\n\n".join([*parts, _how_to_pass(loop, node)])


def release(loop: Loop, any_pulls: bool) -> str:
    """Return the message that tells a work item's agent that no pull request holds its loop any more."""
    advance = f"`{loop.command('advance')}`"
    if any_pulls:
        return f"The loop of each pull request of {loop.ref} is complete. Run {advance}."
    link = f"`router sessions link {loop.ref} REF`"
    return f"{loop.ref} has no pull request to wait for. If you opened one, link it with {link}; if not, run {advance}."


def _artifact_line(path: Path, artifact: Artifact, within: Path | None) -> str:
    sections = f", with text under the headings: {', '.join(artifact.sections)}" if artifact.sections else ""
    return f"- {path.relative_to(within) if within else path}{sections}"


def _how_to_pass(loop: Loop, node: Node) -> str:
    advance = f"`{loop.command('advance')}`"
    return {
        "artifacts": f"When that is done, run {advance}.",
        "verdict": f'End the first of them with a heading "Verdict" and the word pass or fail. Then run {advance}.',
        "approval": f"A person opens this gate, on {loop.ref}. Never approve it yourself; you will be told.",
        "inner-loops": f"{advance} passes once each pull request's loop is complete, and names those that are not.",
    }[node.gate]
