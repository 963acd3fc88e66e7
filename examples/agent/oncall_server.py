"""The assistant's MCP server, on sample data. tokvcr lists its tools and calls none of them."""

from mcp.server import MCPServer

ALERTS = {"scan-ingest": "The queue is 22 minutes behind."}
LOGS = {
    "scan-ingest": [
        "09:02:11 INFO deployed release 412",
        "09:04:37 ERROR barcode parser rejected 318 scans",
    ],
    "tracking-api": ["09:05:00 INFO served 1,204 requests"],
}

server = MCPServer("oncall")


@server.tool()
def list_alerts() -> dict[str, str]:
    """Return the open alert of each service that has one."""
    return ALERTS


@server.tool()
def search_logs(service: str, text: str, limit: int = 20) -> list[str]:
    """Return the log lines of a service that contain the text, oldest first."""
    return [line for line in LOGS[service] if text in line][:limit]
