"""Validation of a Messages body, common to all backends."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tests.support.fake_server.exchange import ApiError, Json
from tests.support.fake_server.models import Model

GENERATION_ONLY = (
    "container",
    "inference_geo",
    "max_tokens",
    "metadata",
    "service_tier",
    "stop_sequences",
    "stream",
    "temperature",
    "thread",
    "top_k",
    "top_p",
    "user_profile_id",
    "workspace_id",
)
SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_", "mcp_toolset")
CALLER_BETAS = {"advanced-tool-use-2025-11-20", "tool-search-tool-2025-10-19"}
THINKING_BLOCKS = ("thinking", "redacted_thinking")
MIN_THINKING_BUDGET = 1024


def check_request(model: Model, body: Json) -> None:
    """Apply the rules common to generation and counting."""
    _check_messages(body)
    _check_tool_pairs(body["messages"])
    _check_tool_definitions(body)
    _check_tool_names(body)
    _check_thinking(model, body)


def check_countable(body: Json, betas: list[str], *, server_tools: bool) -> None:
    """Apply the count-only rules. `server_tools` accepts every server tool except an MCP toolset."""
    if body.get("mcp_servers"):
        raise ApiError("mcp_servers: The MCP connector is not supported when counting tokens.")
    check_absent(body, ("container",))
    for index, tool in enumerate(body.get("tools") or ()):
        if (tool.get("type") or "").startswith("mcp_toolset" if server_tools else SERVER_TOOLS):
            raise ApiError(
                f"tools.{index}: Server tool '{tool['type']}' is not supported when counting tokens."
            )
    for path, block in _iter_blocks(body):
        match block:
            case {"source": {"type": "url" | "file" as kind}}:
                raise ApiError(f"{path}.source: A {kind} source is not supported when counting tokens.")
            case {"type": "container_upload"}:
                raise ApiError(f"{path}: A file source is not supported when counting tokens.")
            case {"type": "tool_use", "caller": dict()} if (
                CALLER_BETAS.isdisjoint(betas) and not server_tools
            ):
                raise ApiError(f"{path}.tool_use.caller: Extra inputs are not permitted")


def check_thinking_is_set(body: Json) -> None:
    for path, block in _iter_blocks(body):
        if block["type"] in THINKING_BLOCKS and not body.get("thinking"):
            raise ApiError(f"{path}: When thinking is disabled, a message cannot contain `thinking`.")


def check_generation(model: Model, body: Json) -> None:
    """Apply the generation-only rules."""
    check_max_tokens(body)
    if body["max_tokens"] > model.max_output:
        raise ApiError(
            f"max_tokens: {body['max_tokens']} > {model.max_output}, "
            f"which is the maximum allowed number of output tokens for {model.name}"
        )
    if model.is_newer:
        for field, default in (("temperature", 1), ("top_p", 1), ("top_k", None)):
            if body.get(field, default) != default:
                raise ApiError(f"`{field}` is deprecated for this model.")
    if model.version >= 4.6 and body["messages"][-1]["role"] == "assistant":
        raise ApiError("This model does not support assistant message prefill.")
    if model.version < 4.6 and body.get("inference_geo"):
        raise ApiError(f"inference_geo: '{model.name}' does not support inference_geo.")


def check_signatures(body: Json, prefixes: dict[str, Json]) -> None:
    """`prefixes` maps each signature to what preceded it in the first request that had it."""
    for index, message in enumerate(body["messages"]):
        for block in _get_blocks(message):
            if block["type"] != "thinking":
                continue
            prefix = {
                "system": _normalize_content(body.get("system")),
                "tools": body.get("tools") or [],
                "messages": [_normalize_content(earlier["content"]) for earlier in body["messages"][:index]],
            }
            if prefixes.setdefault(block["signature"], prefix) != prefix:
                raise ApiError(
                    f"messages.{index}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def _normalize_content(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def check_absent(body: Json, fields: Iterable[str]) -> None:
    for field in fields:
        if field in body:
            raise ApiError(f"{field}: Extra inputs are not permitted")


def check_present(body: Json, field: str) -> None:
    if field not in body:
        raise ApiError(f"{field}: Field required")


def check_max_tokens(body: Json) -> None:
    check_present(body, "max_tokens")
    if body["max_tokens"] <= (body.get("thinking") or {}).get("budget_tokens", 0):
        raise ApiError("`max_tokens` must be greater than `thinking.budget_tokens`, and at least 1.")


def _check_messages(body: Json) -> None:
    messages = body.get("messages")
    if not messages:
        raise ApiError("messages: at least one message is required")
    for index, message in enumerate(messages):
        is_prefill = index == len(messages) - 1 and message["role"] == "assistant"
        if not message["content"] and not is_prefill:
            raise ApiError(
                f"messages.{index}: all messages must have non-empty content "
                "except for the optional final assistant message"
            )
        if any(block.get("type") == "text" and not block["text"] for block in _get_blocks(message)):
            raise ApiError("messages: text content blocks must be non-empty")


def _check_tool_pairs(messages: list[Json]) -> None:
    pending_ids: set[str] = set()
    tool_use_index = 0
    # The service merges consecutive messages of the same role into one turn.
    for _, indexed_messages in groupby(enumerate(messages), key=lambda pair: pair[1]["role"]):
        indexes, turn = zip(*indexed_messages, strict=True)
        blocks = [block for message in turn for block in _get_blocks(message)]
        result_ids = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
        if unexpected := result_ids - pending_ids:
            raise ApiError(
                f"messages.{indexes[0]}: unexpected `tool_use_id` found in `tool_result` blocks: "
                f"{', '.join(sorted(unexpected))}. Each `tool_result` block must have a corresponding "
                "`tool_use` block in the previous message."
            )
        _check_results_present(tool_use_index, pending_ids - result_ids)
        pending_ids = {block["id"] for block in blocks if block["type"] == "tool_use"}
        tool_use_index = indexes[-1]
    _check_results_present(tool_use_index, pending_ids)


def _check_results_present(index: int, unmatched_ids: set[str]) -> None:
    if unmatched_ids:
        raise ApiError(
            f"messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(sorted(unmatched_ids))}."
        )


def _check_tool_definitions(body: Json) -> None:
    for index, tool in enumerate(body.get("tools") or ()):
        if tool.get("type") in (None, "custom") and "input_schema" not in tool:
            raise ApiError(f"tools.{index}.custom.input_schema: Field required")


def _check_tool_names(body: Json) -> None:
    names = {tool.get("name") for tool in body.get("tools") or ()}
    match body.get("tool_choice"):
        case {"type": "tool", "name": name} if name not in names:
            raise ApiError(f"tool_choice: Tool '{name}' not found in provided tools")
        case {"type": "any"} if not names:
            raise ApiError("tool_choice.any may only be specified while providing tools")
    for _, block in _iter_blocks(body):
        if block["type"] == "tool_reference" and block["tool_name"] not in names:
            raise ApiError(f"Tool reference '{block['tool_name']}' not found in available tools")


def _check_thinking(model: Model, body: Json) -> None:
    if thinking := body.get("thinking"):
        if thinking["type"] not in model.thinking:
            raise ApiError(f'"thinking.type.{thinking["type"]}" is not supported for this model.')
        if thinking["type"] == "enabled" and thinking["budget_tokens"] < MIN_THINKING_BUDGET:
            raise ApiError(f"thinking.enabled.budget_tokens: Input should be at least {MIN_THINKING_BUDGET}")
        if thinking["type"] == "enabled" and (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            raise ApiError("Thinking may not be enabled when tool_choice forces tool use.")
    effort = (body.get("output_config") or {}).get("effort")
    if effort and effort not in model.efforts:
        raise ApiError(f"output_config.effort: This model does not support effort level '{effort}'.")


def _iter_blocks(body: Json) -> Iterator[tuple[str, Json]]:
    """Yield each content block with its field path, including blocks nested in tool results."""
    for index, message in enumerate(body["messages"]):
        yield from _iter_nested_blocks(f"messages.{index}", message)


def _iter_nested_blocks(path: str, parent: Json) -> Iterator[tuple[str, Json]]:
    for index, block in enumerate(_get_blocks(parent)):
        yield f"{path}.content.{index}", block
        if block["type"] == "tool_result":
            yield from _iter_nested_blocks(f"{path}.content.{index}", block)


def _get_blocks(parent: Json) -> list[Json]:
    content = parent.get("content")
    return content if isinstance(content, list) else []
