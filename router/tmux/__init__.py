"""All that knows tmux."""

from router.tmux.client import TmuxError
from router.tmux.panes import Pane, PaneIndex, session_name
from router.tmux.programs import Keyboard, agent_program, in_foreground
from router.tmux.server import TmuxServer

__all__ = ["Keyboard", "Pane", "PaneIndex", "TmuxError", "TmuxServer", "agent_program", "in_foreground", "session_name"]
