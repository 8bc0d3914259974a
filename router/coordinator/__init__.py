"""The verbs that agents have as tools, and the approvals that they go through."""
