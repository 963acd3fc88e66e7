"""The Claude API and Foundry. The other backends extend their request handling."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tokvcr.core.request import ApiError, Body, CountRequest
from tokvcr.providers.anthropic.formats import thinking_history
from tokvcr.providers.anthropic.formats.generation_fields import (
    remove_generation_fields as remove_generation_fields,
)
from tokvcr.providers.anthropic.formats.parts import as_list

COUNT_PATH = "/v1/messages/count_tokens"
GENERATION_PATH = "/v1/messages"

_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search_tool", "mcp_toolset")


def parse_body(backend: str, body: Body, betas: tuple[str, ...]) -> CountRequest:
    """`body` is modified in place."""
    model = body.pop("model") if type(body.get("model")) is str else ""
    return CountRequest(backend, model, body, betas)


def pop_betas(body: Body) -> list[str]:
    """Remove `anthropic_beta` from `body`, unless it is malformed, since the service may reject that."""
    betas = body.get("anthropic_beta")
    if not isinstance(betas, (list, tuple)) or not all(isinstance(beta, str) for beta in betas):
        return []
    return list(body.pop("anthropic_beta"))


def prepare_request(request: CountRequest, model: str) -> CountRequest:
    """Convert a generation request to a count request. `model` is resolved through the settings."""
    body = remove_generation_fields(request.body)
    tools = [tool for tool in as_list(body.get("tools")) if isinstance(tool, dict)]
    body["messages"] = [_prepare_content(message, tools) for message in as_list(body.get("messages"))]
    return prepare_thinking(replace(request, body=body), model)


def prepare_thinking(request: CountRequest, model: str) -> CountRequest:
    """The endpoint rejects thinking blocks without `thinking`, and a thinking budget with a forced tool."""
    if thinking_history.is_tool_forced(request):
        return request
    return thinking_history.enable_thinking(request, model)


def reroute_request(request: CountRequest, error: ApiError) -> CountRequest | None:
    return thinking_history.remove_rejected_thinking(request, error)


def find_unsupported_feature(body: Body) -> str | None:
    """The path and description of the first feature that the count endpoint is documented to reject."""
    for index, tool in enumerate(as_list(body.get("tools"))):
        if isinstance(tool, dict) and str(tool.get("type")).startswith(_SERVER_TOOLS):
            return f"tools[{index}], the server tool {tool['type']}"
    if body.get("mcp_servers"):
        return "mcp_servers, whose tools only the server knows"
    if body.get("container"):
        return "container.skills, whose metadata only the server knows"
    for path, block in _walk_blocks(body):
        source = block.get("source")
        if isinstance(source, dict) and source.get("type") in ("url", "file"):
            return f"{path}, the {block.get('type')} block with a {source['type']} source"
        if block.get("type") == "container_upload":
            return f"{path}, the container_upload block"
    return None


def get_thinking_budget(body: Body) -> int:
    thinking = body.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    return budget if isinstance(budget, int) else 0


def _prepare_content(parent: Any, tools: list[Body]) -> Any:
    """Return a message or a tool result, without the content that only generation accepts."""
    if not isinstance(parent, dict) or not isinstance(parent.get("content"), (list, tuple)):
        return parent
    content = []
    for block in parent["content"]:
        block_type = block.get("type") if isinstance(block, dict) else None
        if block_type == "tool_result":
            block = _prepare_content(block, tools)
        elif block_type == "tool_use" and not _is_programmatic_call(block, tools):
            block = {field: value for field, value in block.items() if field != "caller"}
        elif block_type == "tool_reference" and all(
            tool.get("name") != block.get("tool_name") for tool in tools
        ):
            continue
        content.append(block)
    if parent["content"] and not content:
        return {field: value for field, value in parent.items() if field != "content"}
    return {**parent, "content": content}


def _walk_blocks(body: Body) -> Iterator[tuple[str, Body]]:
    def walk_content(parent: Any, path: str) -> Iterator[tuple[str, Body]]:
        for index, block in enumerate(as_list(parent.get("content")) if isinstance(parent, dict) else ()):
            if isinstance(block, dict):
                yield (block_path := f"{path}.content[{index}]"), block
                yield from walk_content(block, block_path)
                yield from walk_content(block.get("source"), f"{block_path}.source")

    for index, message in enumerate(as_list(body.get("messages"))):
        yield from walk_content(message, f"messages[{index}]")


def _is_programmatic_call(block: Body, tools: list[Body]) -> bool:
    """The result of a call from code execution is not model input, so `caller` affects the count."""
    caller = block.get("caller")
    return (
        isinstance(caller, dict)
        and caller.get("type") != "direct"
        and any(str(tool.get("type")).startswith("code_execution") for tool in tools)
    )
