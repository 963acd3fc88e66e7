"""The result of an MCP `tools/list` request, with the server's instructions."""

from typing import Any

import msgspec
from msgspec import Struct, field

from tokvcr.core.request import Body


class Tool(Struct, omit_defaults=True, kw_only=True):
    name: str
    description: str | None = None
    input_schema: dict[str, Any] = field(name="inputSchema")
    meta: dict[str, Any] | None = field(name="_meta", default=None)

    def to_definition(self) -> Body:
        """Return the fields that reach the model, as an MCP tool that `tokens.count` accepts."""
        definition: Body = msgspec.to_builtins(msgspec.structs.replace(self, meta=None))
        return definition


class Listing(Struct, omit_defaults=True):
    tools: list[Tool]
    instructions: str | None = None


def parse_listing(data: Any) -> Listing:
    """`data` is a `tools/list` result or its JSON-RPC response. Raises `ValueError`."""
    result = _unwrap_response(data)
    try:
        listing = msgspec.convert(result, Listing)
    except msgspec.ValidationError as error:
        raise ValueError(f"invalid tools/list result: {error}.") from None
    if result.get("nextCursor"):
        raise ValueError(
            "the tools/list result has a nextCursor, so it is incomplete. "
            "Merge all pages into `tools` and delete nextCursor."
        )
    return listing


def is_listing(data: Any) -> bool:
    match _unwrap_response(data):
        case {"tools": list(tools)}:
            return any(isinstance(tool, dict) and "inputSchema" in tool for tool in tools)
    return False


def _unwrap_response(data: Any) -> Any:
    return data.get("result", data) if isinstance(data, dict) else data
