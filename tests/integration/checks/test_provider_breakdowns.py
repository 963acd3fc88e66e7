"""Breakdowns of OpenAI and Gemini requests. The assertions encode rules that the fake server lacks."""

from itertools import pairwise

import pytest

from tokvcr.core.registry import get_format
from tokvcr.core.request import CountRequest

SYSTEM = "You are a support agent. " * 20
RESULT = "Sunny and warm. " * 30
FUNCTIONS = [
    {"name": name, "description": description, "parameters": {"type": "object", "properties": {}}}
    for name, description in (("weather", "Return the weather. " * 10), ("time", "Return the time."))
]
ITEMS = [
    {"role": "user", "content": "Weather and time?"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "AAAA"},
    {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "weather", "arguments": "{}"},
    {"type": "function_call", "id": "fc_2", "call_id": "b", "name": "time", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": RESULT},
    {"type": "function_call_output", "call_id": "b", "output": "Noon"},
    {"role": "assistant", "content": "Sunny at noon."},
    {"role": "user", "content": "Thanks"},
]
CONTENTS = [
    {"role": "user", "parts": [{"text": "Weather and time?"}]},
    {
        "role": "model",
        "parts": [{"functionCall": {"name": name, "args": {}}} for name in ("weather", "time")],
    },
    {
        "role": "user",
        "parts": [
            {"functionResponse": {"name": name, "response": {"a": RESULT}}} for name in ("weather", "time")
        ],
    },
    {"role": "model", "parts": [{"text": "Sunny at noon."}]},
    {"role": "user", "parts": [{"text": "Thanks"}]},
]
OPENAI_REQUEST = {
    "backend": "openai",
    "model": "gpt-5",
    "instructions": SYSTEM,
    "input": ITEMS,
    "tools": [{"type": "function", **function} for function in FUNCTIONS],
    "tool_choice": {"type": "function", "name": "time"},
}
GEMINI_CONFIG = {"system_instruction": SYSTEM, "tools": [{"function_declarations": FUNCTIONS}]}
GEMINI_REQUEST = {
    "backend": "gemini",
    "model": "gemini-2.5-flash",
    "contents": CONTENTS,
    "config": GEMINI_CONFIG,
}


def list_partial_bodies(api, body):
    bodies = []

    def count_batch(requests):
        bodies.extend(request.body for request in requests)
        return [len(str(request.body)) for request in requests]

    (method,) = get_format(api).list_breakdown_methods(body)
    parts = method(CountRequest("", "", body, api=api), 10_000, count_batch)
    assert sum(parts.values()) == 10_000
    return bodies, parts


@pytest.mark.parametrize(
    ("arguments", "message_count", "result_label"),
    [(OPENAI_REQUEST, 8, "message:4"), (GEMINI_REQUEST, 5, "message:2")],
    ids=["openai", "gemini"],
)
def test_breakdown_records_and_replays(harness, arguments, message_count, result_label):
    results = []
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(**arguments)
            results.append(parts := count.breakdown())
            without_system = arguments | (
                {"instructions": None}
                if "input" in arguments
                else {"config": {"tools": GEMINI_CONFIG["tools"]}}
            )
            assert parts["system"] == count - tokens.count(**without_system)
    assert results[0] == parts
    assert (parts.source, sum(parts.values())) == ("api", count)
    messages = [f"message:{index}" for index in range(message_count)]
    assert list(parts) == [
        "system",
        "tool:weather",
        "tool:time",
        "tool overhead",
        *messages,
        "request overhead",
    ]
    assert parts["tool:weather"] > parts["tool:time"] > 0
    assert max(messages, key=parts.get) == result_label


def test_chat_breakdown_is_estimated_and_sums_to_the_count(recording_tokens):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Hi"}]
    count = recording_tokens.count(backend="openai", model="gpt-5", messages=messages)
    parts = count.breakdown()
    assert (parts.source, sum(parts.values())) == ("estimate", count)
    assert parts["message:0"] > parts["message:1"] > 0


def test_partial_responses_requests_are_valid():
    shell_items = [{"type": "shell_call", "call_id": "c"}, {"type": "shell_call_output", "call_id": "c"}]
    tools = [
        *OPENAI_REQUEST["tools"],
        {"type": "tool_search"},
        {"type": "function", "name": "x", "defer_loading": True},
    ]
    body = {
        "input": [*ITEMS, *shell_items, ITEMS[-1]],
        "tools": tools,
        "tool_choice": OPENAI_REQUEST["tool_choice"],
        "text": {"format": {"type": "json_object"}},
    }
    bodies, parts = list_partial_bodies("responses", body)
    assert parts["message:1"] == parts["message:8"] == parts["tool:x"] == 0
    for partial in bodies:
        items, partial_tools = partial["input"], partial.get("tools", [])
        types = [item.get("type", "") for item in items]
        call_ids = [item["call_id"] for item in items if "call_id" in item]
        assert all(call_ids.count(call_id) == 2 for call_id in call_ids)
        assert "reasoning" not in types or (items[2], items[-1].get("role")) == (ITEMS[2], "user")
        assert (tools[2] in partial_tools) == (tools[3] in partial_tools) == (
            "tool_choice" in partial
        ) or partial_tools == tools
        assert "text" not in partial


def test_partial_gemini_requests_are_valid():
    tools = [{"googleSearch": {}}, {"functionDeclarations": FUNCTIONS}]
    system = {"parts": [{"text": SYSTEM}, {"text": "Be brief."}]}
    body = {"contents": CONTENTS, "tools": tools, "toolConfig": {"a": 1}, "systemInstruction": system}
    bodies, parts = list_partial_bodies("gemini", body)
    assert list(parts)[:4] == ["system:0", "system:1", "tool:googleSearch", "tool:weather"]
    for partial in bodies:
        contents = partial["contents"]
        # A call has no signature, which is valid only before the last user prompt.
        assert (contents[-1]["role"], list(contents[-1]["parts"][0])) == ("user", ["text"])
        for previous, content in pairwise(contents):
            assert previous["role"] != content["role"]
            assert str(previous).count("functionCall") == str(content).count("functionResponse")
        assert partial.get("tools") == tools or (
            len(partial.get("tools", [])) <= 1 and "toolConfig" not in partial
        )


@pytest.mark.parametrize(
    ("api", "body", "labels"),
    [
        ("responses", {"instructions": SYSTEM}, ["system"]),
        ("responses", {"input": "Hi"}, ["message:0"]),
        ("gemini", {"systemInstruction": {"parts": [{"text": SYSTEM}]}}, ["system"]),
    ],
)
def test_request_without_a_message_list(api, body, labels):
    bodies, parts = list_partial_bodies(api, body)
    assert list(parts) == [*labels, "request overhead"]
    assert all(map(get_format(api).get_messages, bodies))
