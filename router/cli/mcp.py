"""`router mcp`."""

import gc
from importlib.util import find_spec

from router.cli.base import command, current_home
from router.config.extras import how_to_add
from router.errors import UsageError


@command("mcp", "claude mcp add router -- router mcp  # agents that the router starts have it already")
def mcp() -> None:
    """Offer an agent the coordinator's tools, over standard input and output."""
    if not find_spec("mcp"):
        raise UsageError(f"this needs the mcp extra: {how_to_add('mcp')}")
    gc.disable()  # the SDK builds hundreds of models as it loads, and none is garbage
    from router.mcp.server import serve

    gc.freeze()
    gc.enable()
    serve(current_home())
