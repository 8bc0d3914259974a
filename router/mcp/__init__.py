"""The verbs as MCP tools. Only `router mcp` imports this, and with it the SDK."""
