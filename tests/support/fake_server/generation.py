"""Generated messages, as JSON and as a stream of events."""

import json
from collections.abc import Iterator
from typing import Any

from tests.support.fake_server.counting import count_content
from tests.support.fake_server.exchange import Json, Reply, build_event_stream

ScriptedReply = str | Json | list[str | Json]


def tool_use(name: str, /, **arguments: Any) -> Json:
    """Return a tool_use block for `FakeServer.script`. The server assigns its id."""
    return {"type": "tool_use", "name": name, "input": arguments}


def build_message(scripted: ScriptedReply, model: str, input_tokens: int, sequence_number: int) -> Json:
    parts = scripted if isinstance(scripted, list) else [scripted]
    content = [
        _build_block(part, f"toolu_01FakeSrv{sequence_number:012}{index:03}")
        for index, part in enumerate(parts)
    ]
    has_tool_use = any(block["type"] == "tool_use" for block in content)
    return {
        "id": f"msg_fakeserver{sequence_number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if has_tool_use else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": input_tokens, "output_tokens": count_content(content)},
    }


def build_message_reply(message: Json, *, stream: bool) -> Reply:
    return build_event_stream(iter_message_events(message)) if stream else Reply(200, message)


def iter_message_events(message: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        start_block, deltas = _split_into_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": start_block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop_delta, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _build_block(part: str | Json, tool_call_id: str) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"id": tool_call_id} | part if part["type"] == "tool_use" else part


def _split_into_deltas(block: Json) -> tuple[Json, list[Json]]:
    match block:
        case {"type": "text", "text": text}:
            return block | {"text": ""}, [{"type": "text_delta", "text": text}]
        case {"type": "tool_use", "input": arguments}:
            return block | {"input": {}}, [
                {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            ]
        case _:
            return block, []
