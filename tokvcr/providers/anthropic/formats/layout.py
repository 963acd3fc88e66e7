"""The fields of the Messages and Converse formats. They share one layout, on which released keys depend."""

import re
from typing import Any

from tokvcr.core.layout import BodyLayout, KeyFields
from tokvcr.core.request import Body
from tokvcr.providers.anthropic.formats.generation_fields import select_prompt_fields
from tokvcr.providers.anthropic.formats.parts import as_list, index_parts

_VERSION_1_FIELDS = KeyFields(
    roots=("messages",),
    nested=frozenset(
        (
            *("content", "source", "citations"),
            *("image", "document", "video", "audio", "toolResult", "reasoningContent", "reasoningText"),
        )
    ),
    opaque={
        **dict.fromkeys(
            ("signature", "encrypted_content", "encrypted_index", "bytes", "redactedContent"), ()
        ),
        "data": ("base64", "redacted_thinking"),
    },
)
_VERSION_2_FIELDS = KeyFields(
    roots=("messages", "tools", "toolConfig", "output_config", "output_format"),
    nested=_VERSION_1_FIELDS.nested
    | {"toolUse", "tools", "tool", "toolSpec", "inputSchema", "format", "definition", "s3Location"},
    # The service fetches the content that a reference identifies, so no part of one is masked.
    opaque={**_VERSION_1_FIELDS.opaque, "file_id": (), "uri": (), "url": ("url",)},
    ordered=frozenset(("input", "json", "input_schema", "input_examples", "schema")),
)
# Later models are reported to bind a thinking signature to all that precedes its block.
_UNBOUND_SIGNATURE_MODELS = r"claude-(?:3|[a-z]+-4)"


def _drop_credentials(body: Body) -> Body:
    if not isinstance(servers := body.get("mcp_servers"), list | tuple):
        return body
    return {**body, "mcp_servers": list(map(_drop_token, servers))}


def _drop_token(server: Any) -> Any:
    if not isinstance(server, dict):
        return server
    return {field: value for field, value in server.items() if field != "authorization_token"}


def _get_signed_content(body: Body, model: str) -> list[Any]:
    blocks = [
        block
        for message in as_list(body.get("messages"))
        if isinstance(message, dict)
        for block in as_list(message.get("content")) or [message.get("content")]
    ]
    signed = [index for index, block in enumerate(blocks) if _is_signed(block)]
    if signed and not re.search(_UNBOUND_SIGNATURE_MODELS, model):
        return [*map(body.get, ("system", "tools", "toolConfig")), *blocks[: signed[-1] + 1]]
    return [blocks[index] for index in signed]


def _is_signed(block: Any) -> bool:
    return isinstance(block, dict) and (
        "signature" in block or "reasoningContent" in block or block.get("type") == "redacted_thinking"
    )


def _replace_media_block(block: Body) -> Body | None:
    is_media = block.get("type") in ("image", "document") and "⟦data:" in str(block.get("source"))
    return {"type": "text", "text": "medium"} if is_media else None


LAYOUT = BodyLayout(
    key_fields={1: _VERSION_1_FIELDS, 2: _VERSION_2_FIELDS},
    embedded_body_field="additionalModelRequestFields",
    drop_credentials=_drop_credentials,
    select_prompt_fields=select_prompt_fields,
    service_fields=("mcp_servers", "container"),
    identifier_fields=("id", "tool_use_id", "toolUseId", "tool_id", "name", "tool_name"),
    get_signed_content=_get_signed_content,
    always_shared_fields={"system": "system", "tools": "tool", "toolConfig": "tools"},
    large_shared_fields={"messages": "message"},
    index_parts=index_parts,
    replace_media_block=_replace_media_block,
)
