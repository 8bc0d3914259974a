"""Delivers forge events into the tmux pane of the agent that owns them."""
