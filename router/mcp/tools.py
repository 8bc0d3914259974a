"""A verb as an MCP tool: its description, and one call of it."""

import inspect
import json
import logging
from collections.abc import Callable
from contextlib import closing

from mcp import types

from router.errors import RouterError, UsageError
from router.home import Home
from router.operations import callers
from router.operations.callers import Caller
from router.operations.coordinating import calls, toolbox
from router.operations.coordinating.verbs import FAULTS, Answer, Call, Verb
from router.text import one_line
from router.wiring import Seat

log = logging.getLogger(__name__)

_STRANGER = "the router does not know who you are: run `router sessions register REF` in your tmux pane first"


def describe(verb: type[Verb]) -> types.Tool:
    schema = verb.schema()
    for name in verb.for_people:
        del schema["properties"][name]
    return types.Tool(
        name=verb.tool,
        description=" ".join((inspect.getdoc(verb) or "").split()),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=verb.read_only, destructive_hint=verb.destructive),
    )


def keeps_order(name: str, arguments: object) -> bool:
    try:
        return _verb(name).parse(arguments).in_order
    except UsageError:
        return False


def call(home: Home, name: str, arguments: object, calling: Callable[[Seat, Caller], Call]) -> types.CallToolResult:
    """Blocks. Each call has a seat of its own, and so the config as it is now."""
    try:
        with closing(Seat(home)) as seat:
            verb = _verb(name)
            if not (caller := callers.who(seat)):  # a model must not pass for a person, who needs no approval
                raise RouterError(_STRANGER)
            return _result(calls.perform(calling(seat, caller), verb, arguments))
    except FAULTS as error:
        return _error(str(error))
    except Exception as error:  # a bug of ours must cost one call, not the server
        log.exception("the router failed on %s", name)
        return _error(f"the router failed on it: {error!r}")


def _verb(name: str) -> type[Verb]:
    if name not in toolbox.BY_NAME:
        raise UsageError(f"there is no tool {name[:100]!r}; there are: {', '.join(toolbox.BY_NAME)}")
    return toolbox.BY_NAME[name]


def _result(answer: Answer) -> types.CallToolResult:
    text = json.dumps(answer, ensure_ascii=False).encode(errors="replace").decode()  # half a character ends the stream
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=json.loads(text))


def _error(reason: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=one_line(reason, 4000))], is_error=True)
