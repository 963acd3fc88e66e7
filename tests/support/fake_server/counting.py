"""A synthetic token count: deterministic, text-dependent and equal on every backend. It is no model's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tests.support.fake_server.exchange import Json
from tests.support.fake_server.models import Model, find_model

REQUEST_FRAME = 4
MESSAGE_FRAME = 3
TOOL_FRAME = 6
TOOL_OVERHEAD = 300
THINKING_OVERHEAD = 29
MEDIA_FRAME = 85
SKILL_METADATA_TOKENS = 100
NEWER_TOKENIZER_RATIO = 1.3

_TOKEN_PATTERN = re.compile(r"[A-Za-z]{1,6}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,3}|\S")


# Fields that describe the structure of an OpenAI or Gemini request, and that SDKs add, omit or rename.
_STRUCTURAL_FIELDS = {"role", "type", "id", "call_id", "tool_call_id", "status", "mimeType", "mime_type"}


def compute_fake_count(*, model: str, **request: Any) -> int:
    """Return the fake server's count for this request body. `model` may be any backend's id."""
    if "gemini" in model:
        return count_gemini_body(request)
    if re.match(r"(gpt-|o)\d", model):
        return count_openai_body(request)
    model_spec = find_model(model, "direct", "bedrock", "mantle", "vertex")
    if model_spec is None:
        raise ValueError(f"Unknown model {model!r}. Pass a model id, not a profile or deployment.")
    return count_body(model_spec, request)


def count_body(model: Model, body: Json) -> int:
    tokens = REQUEST_FRAME + count_content(body.get("system"))
    tokens += sum(MESSAGE_FRAME + count_content(message["content"]) for message in body["messages"])
    if tools := body.get("tools"):
        tokens += TOOL_OVERHEAD + sum(_count_tool(tool) for tool in tools)
    if (body.get("thinking") or {}).get("type") == "enabled":
        tokens += THINKING_OVERHEAD
    if isinstance(container := body.get("container"), dict):
        tokens += SKILL_METADATA_TOKENS * len(container.get("skills") or ())
    tokens += _count_json((body.get("output_config") or {}).get("format"))
    return round(tokens * NEWER_TOKENIZER_RATIO) if model.is_newer else tokens


def count_openai_body(body: Json) -> int:
    """Count a Responses or Chat Completions body. The latter has one more token for each message."""
    fields = ("input", "instructions", "messages", "tools", "text", "response_format")
    return REQUEST_FRAME + len(body.get("messages", ())) + _count_strings([body.get(name) for name in fields])


def count_gemini_body(body: Json) -> int:
    """Count a flat Gemini body, with field names in camelCase or snake_case."""
    config = body.get("generationConfig") or body.get("generation_config") or {}
    schemas = [value for name, value in config.items() if name.lower().endswith("schema")]
    fields = ("contents", "systemInstruction", "system_instruction", "tools")
    return REQUEST_FRAME + _count_strings([*schemas, *(body.get(name) for name in fields)])


def _count_strings(value: Any) -> int:
    return sum(map(_count_text, _iter_strings(value)))


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _iter_strings([item for name, item in value.items() if name not in _STRUCTURAL_FIELDS])
    elif isinstance(value, list):
        for item in value:
            yield from _iter_strings(item)


def count_content(content: str | list[Json] | None) -> int:
    if isinstance(content, list):
        return sum(_count_block(block) for block in content)
    return _count_text(content or "")


def _count_block(block: Json) -> int:
    match block:
        case {"type": "text", "text": text}:
            return _count_text(text)
        case {"type": "tool_use", "name": name}:
            return TOOL_FRAME + _count_text(name) + _count_json(block.get("input"))
        case {"type": "tool_result"}:
            return TOOL_FRAME + count_content(block.get("content"))
        case {"type": "thinking", "thinking": text}:
            return _count_text(text) + len(block.get("signature", "")) // 20
        case {"source": {"type": "base64", "data": data}}:
            return MEDIA_FRAME + len(data) // 1000 + _count_text(block.get("context") or "")
        case _:
            return _count_json({key: value for key, value in block.items() if key != "cache_control"})


def _count_tool(tool: Json) -> int:
    return (
        TOOL_FRAME
        + _count_text(f"{tool.get('name')} {tool.get('description') or ''}")
        + _count_json(tool.get("input_schema"))
    )


def _count_json(value: Any) -> int:
    return _count_text(json.dumps(value, sort_keys=True, ensure_ascii=False)) if value else 0


def _count_text(text: str) -> int:
    return _TOKEN_PATTERN.subn("", text)[1]
