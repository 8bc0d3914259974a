"""Plans each event, applies the plan to the records, and takes each delivery to its pane."""
