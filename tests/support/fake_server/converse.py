"""Converts Converse requests to the Messages format, and Messages responses to the Converse format."""

import json
from collections.abc import Iterator

from tests.support.fake_server.exchange import ApiError, Json

DEFAULT_MAX_TOKENS = 4096


def convert_to_messages(request: Json) -> Json:
    messages = request.get("messages", [])
    uses_tools = any(
        "toolUse" in block or "toolResult" in block for turn in messages for block in turn["content"]
    )
    if uses_tools and "toolConfig" not in request:
        raise ApiError(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        )
    config = request.get("toolConfig", {})
    options, inference = request.get("additionalModelRequestFields") or {}, request.get("inferenceConfig", {})
    budget = options.get("thinking", {}).get("budget_tokens", 0)
    return {
        "max_tokens": inference.get("maxTokens", DEFAULT_MAX_TOKENS + budget),
        "temperature": inference.get("temperature", 1),
        "top_p": inference.get("topP", 1),
        "system": _convert_blocks(request.get("system", [])),
        "messages": [
            {"role": turn["role"], "content": _convert_blocks(turn["content"])} for turn in messages
        ],
        "tools": [_convert_tool(tool["toolSpec"]) for tool in config.get("tools", []) if "toolSpec" in tool],
        "tool_choice": next(
            ({"type": kind, **rest} for kind, rest in config.get("toolChoice", {}).items()), None
        ),
        **options,
    }


def build_response(message: Json) -> Json:
    content = [
        {"toolUse": _convert_tool_use(block) | {"input": block["input"]}}
        if "input" in block
        else {"text": block["text"]}
        for block in message["content"]
    ]
    output = {"message": {"role": "assistant", "content": content}}
    return {"output": output, "stopReason": message["stop_reason"], **_build_metadata(message)}


def iter_events(message: Json) -> Iterator[tuple[str, Json]]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(message["content"]):
        index_field = {"contentBlockIndex": index}
        if "input" in block:
            yield "contentBlockStart", index_field | {"start": {"toolUse": _convert_tool_use(block)}}
            yield (
                "contentBlockDelta",
                index_field | {"delta": {"toolUse": {"input": json.dumps(block["input"])}}},
            )
        else:
            yield "contentBlockDelta", index_field | {"delta": {"text": block["text"]}}
        yield "contentBlockStop", index_field
    yield "messageStop", {"stopReason": message["stop_reason"]}
    yield "metadata", _build_metadata(message)


def _convert_blocks(blocks: list[Json]) -> list[Json]:
    return [_convert_block(block) for block in blocks if "cachePoint" not in block]


def _convert_block(block: Json) -> Json:
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": json.dumps(value)}
        case {"toolUse": tool_use}:
            return {
                "type": "tool_use",
                "id": tool_use["toolUseId"],
                "name": tool_use["name"],
                "input": tool_use["input"],
            }
        case {"toolResult": {"toolUseId": call_id, "content": content}}:
            return {"type": "tool_result", "tool_use_id": call_id, "content": _convert_blocks(content)}
        case {"reasoningContent": {"reasoningText": reasoning}}:
            return {
                "type": "thinking",
                "thinking": reasoning["text"],
                "signature": reasoning.get("signature", ""),
            }
        case {"image": {"source": {"bytes": data}} as media} | {
            "document": {"source": {"bytes": data}} as media
        }:
            source = {"type": "base64", "data": data}
            return {"type": next(iter(block)), "source": source, "context": media.get("context")}
        case _:
            return {"type": next(iter(block)), **block}


def _convert_tool(spec: Json) -> Json:
    return {
        "name": spec["name"],
        "description": spec.get("description"),
        "input_schema": spec["inputSchema"]["json"],
    }


def _convert_tool_use(block: Json) -> Json:
    return {"toolUseId": block["id"], "name": block["name"]}


def _build_metadata(message: Json) -> Json:
    input_tokens, output_tokens = message["usage"]["input_tokens"], message["usage"]["output_tokens"]
    usage = {
        "inputTokens": input_tokens,
        "outputTokens": output_tokens,
        "totalTokens": input_tokens + output_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 0}}
