"""Each verb that a user has, once. The command line, the console and MCP are skins over these."""
