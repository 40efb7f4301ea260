"""`flow serve`: workflows over HTTP, and as MCP tools. All state is in the traces."""
