"""The checked process that a work item, and each of its pull requests, is walked through."""
