"""What a conversation is told when its loop enters a node."""

from router.loops.graphs import Artifact, Node
from router.loops.loop import Loop


def assignment(loop: Loop) -> str:
    if not (node := loop.node):
        return f"The loop of {loop.ref} is at {loop.state.node}. It asks nothing more of you."
    cause = f" ({loop.state.cause})" if loop.state.cause else ""
    parts = [f"The loop of {loop.ref} is at {loop.state.node}{cause}.", node.assignment]
    if node.artifacts:
        where = "" if loop.specs.is_absolute() else ", within your working folder"
        files = [_wanted(loop, artifact) for artifact in node.artifacts]
        parts.append("\n".join([f"The gate looks for these Markdown files{where}:", *files]))
    return "\n\n".join([*parts, _how_to_pass(loop, node)])


def release(loop: Loop) -> str:
    return f"The loop of each pull request of {loop.ref} is complete. Run `{loop.command('advance')}`."


def _wanted(loop: Loop, artifact: Artifact) -> str:
    sections = f", with text under the headings: {', '.join(artifact.sections)}" if artifact.sections else ""
    return f"- {loop.path_of(artifact)}{sections}"


def _how_to_pass(loop: Loop, node: Node) -> str:
    advance = f"`{loop.command('advance')}`"
    return {
        "artifacts": f"When that is done, run {advance}.",
        "verdict": f'End the first of them with a heading "Verdict" and the word pass or fail. Then run {advance}.',
        "approval": f"A person opens this gate, on {loop.ref}. Never approve it yourself; you will be told.",
        "inner-loops": f"{advance} passes once each pull request's loop is complete, and names those that are not.",
    }[node.gate]
