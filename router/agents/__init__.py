"""Starts, watches and ends the agents, and keeps their worktrees."""
