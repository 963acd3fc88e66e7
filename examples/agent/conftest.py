from importlib.util import find_spec

# The checks list an MCP server's tools, which needs tokvcr[mcp].
collect_ignore = [] if find_spec("mcp") else ["pyproject.toml"]
