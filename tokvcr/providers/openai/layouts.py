"""The fields of the Responses and Chat Completions formats. Keys depend on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tokvcr.core.layout import BodyLayout, KeyFields
from tokvcr.core.request import Body
from tokvcr.providers.common.bodies import as_list, as_object

_SHARED_GENERATION_FIELDS = (
    *("temperature", "top_p", "top_logprobs", "stream", "stream_options", "store", "metadata", "user"),
    *("safety_identifier", "service_tier", "moderation"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_RESPONSES_GENERATION_FIELDS = frozenset(
    (
        *_SHARED_GENERATION_FIELDS,
        *("max_output_tokens", "max_tool_calls", "include", "background", "storage_routing"),
        # Usage is rejected if the service did compact the input.
        "context_management",
    )
)
_CHAT_GENERATION_FIELDS = frozenset(
    (
        *_SHARED_GENERATION_FIELDS,
        *("max_tokens", "max_completion_tokens", "n", "seed", "stop", "logprobs", "logit_bias"),
        *("frequency_penalty", "presence_penalty"),
    )
)
_MCP_CREDENTIAL_FIELDS = ("authorization", "headers")

# The service fetches the content that a file id or a URL identifies, so no part of one is masked.
_RESPONSES_FIELDS = KeyFields(
    roots=("input", "tools", "text"),
    nested=frozenset(
        (
            *("content", "output", "outputs", "input_audio", "tools", "format"),
            *("environment", "skills", "source", "input_image_mask"),
        )
    ),
    opaque={
        **dict.fromkeys(("image_url", "file_data", "file_id", "file_url", "data", "encrypted_content"), ()),
        "result": ("image_generation_call",),
        "fingerprint": ("program",),
        "url": ("image",),
    },
    ordered=frozenset(("parameters", "schema", "input_schema", "output_schema", "arguments")),
)
_CHAT_FIELDS = KeyFields(
    roots=("messages", "tools", "functions", "response_format"),
    nested=frozenset(("content", "image_url", "input_audio", "file", "function", "json_schema")),
    opaque=dict.fromkeys(("url", "data", "file_data", "file_id"), ()),
    ordered=frozenset(("parameters", "schema")),
)


def _select_responses_fields(body: Body) -> Body:
    kept = _remove_fields(_RESPONSES_GENERATION_FIELDS, body)
    # A continuation refers to server state. The other options only schedule the request.
    if not as_object(kept.get("background_options")).get("continuation_id"):
        kept.pop("background_options", None)
    return kept


def _remove_fields(names: frozenset[str], body: Body) -> Body:
    """A null field has its default value. Clients differ in whether they send one."""
    return {name: value for name, value in body.items() if name not in names and value is not None}


def _drop_credentials(body: Body) -> Body:
    body = _drop_tool_credentials(body)
    if isinstance(items := body.get("input"), list | tuple):
        return {**body, "input": [_drop_tool_credentials(item) for item in items]}
    return body


def _drop_tool_credentials[T](parent: T) -> T | Body:
    """`parent` is a body, or an input item such as `additional_tools`."""
    if not isinstance(parent, dict) or not isinstance(tools := parent.get("tools"), list | tuple):
        return parent
    public_tools = [
        {name: value for name, value in tool.items() if name not in _MCP_CREDENTIAL_FIELDS}
        if _is_mcp_tool(tool)
        else tool
        for tool in tools
    ]
    return {**parent, "tools": public_tools}


def _is_mcp_tool(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type") == "mcp"


def _get_signed_content(body: Body, model: str) -> list[Any]:
    """Encrypted content is bound to its item's id. An MCP server needs its real URL and credentials."""
    items = [item for item in as_list(body.get("input")) if isinstance(item, dict)]
    tools = [tool for parent in (body, *items) for tool in as_list(parent.get("tools"))]
    return [*filter(_is_mcp_tool, tools), *(item for item in items if item.get("encrypted_content"))]


def _index_parts(messages_field: str, body: Body) -> dict[str, Any]:
    parts = dict(body)
    for field, label in (("tools", "tool"), (messages_field, "message")):
        if isinstance(body.get(field), list | tuple):
            parts |= {f"{label}:{index}": item for index, item in enumerate(parts.pop(field))}
    return parts


def _create_media_replacer(text_type: str, *media_types: str) -> Callable[[Body], Body | None]:
    def replace_media_block(block: Body) -> Body | None:
        is_media = block.get("type") in media_types and "⟦data:" in str(block)
        return {"type": text_type, "text": "medium"} if is_media else None

    return replace_media_block


RESPONSES_LAYOUT = BodyLayout(
    key_fields=dict.fromkeys((1, 2), _RESPONSES_FIELDS),
    index_parts=partial(_index_parts, "input"),
    drop_credentials=_drop_credentials,
    select_prompt_fields=_select_responses_fields,
    identifier_fields=("id", "call_id", "caller_id", "approval_request_id", "name"),
    get_signed_content=_get_signed_content,
    always_shared_fields={"instructions": "system", "tools": "tool"},
    large_shared_fields={"input": "message"},
    replace_media_block=_create_media_replacer("input_text", "input_image", "input_file", "input_audio"),
)
CHAT_LAYOUT = BodyLayout(
    key_fields=dict.fromkeys((1, 2), _CHAT_FIELDS),
    index_parts=partial(_index_parts, "messages"),
    select_prompt_fields=partial(_remove_fields, _CHAT_GENERATION_FIELDS),
    identifier_fields=("id", "tool_call_id", "name"),
    always_shared_fields={"tools": "tool"},
    large_shared_fields={"messages": "message"},
    replace_media_block=_create_media_replacer("text", "image_url", "file", "input_audio"),
)
