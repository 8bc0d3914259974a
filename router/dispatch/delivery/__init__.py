"""Takes what waits for a conversation into its pane."""
