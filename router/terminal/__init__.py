"""All that knows tmux."""

from router.terminal.client import TmuxError
from router.terminal.keyboard import Keyboard
from router.terminal.panes import Pane, session_name
from router.terminal.programs import agent_program, in_foreground
from router.terminal.server import Terminal

__all__ = ["Keyboard", "Pane", "Terminal", "TmuxError", "agent_program", "in_foreground", "session_name"]
