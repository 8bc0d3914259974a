"""Telling a person how the work stands: the summary of each item, and write-back, which shows it on the forge."""
