"""OpenAI's endpoints, Chat Completions conversion, server state and usage."""

import json
import re

import pytest

from tokvcr.core import registry
from tokvcr.core.request import CountRequest, TokenUsage
from tokvcr.errors import RequestError, UncountableError
from tokvcr.providers.openai.conversion import convert_chat_body
from tokvcr.providers.openai.server_state import find_server_state

USER = {"role": "user", "content": "Hi"}
RESPONSES_USAGE = {
    "input_tokens": 50,
    "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
    "output_tokens": 4,
}
CHAT_USAGE = {"prompt_tokens": 50, "prompt_tokens_details": {"cached_tokens": 30}, "completion_tokens": 4}


def decode_usage(api, body, *events):
    """One event is a plain response, and several are a stream."""
    texts = list(map(json.dumps, events))
    content = texts[0] if len(texts) == 1 else "".join(f"data: {text}\n\n" for text in (*texts, "[DONE]"))
    request = CountRequest("openai", "gpt-5", body, api=api)
    return registry.get_backend("openai").decode_usage(request, content.encode())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.openai.com/v1/responses", ("openai", "responses", "body")),
        ("https://eu.api.openai.com/v1/chat/completions", ("openai", "chat", "body")),
        ("https://shop.openai.azure.com/openai/v1/responses", ("azure-openai", "responses", "body")),
        (
            "https://proxy.test/openai/deployments/d/chat/completions?api-version=1",
            ("azure-openai", "chat", "d"),
        ),
        ("https://proxy.test/openai/v1/responses", ("openai", "responses", "body")),
        ("https://survey.test/forms/7/responses", None),
        ("https://api.openai.com/v1/responses/resp_1/cancel", None),
    ],
)
def test_generation_url(url, expected):
    backend = registry.match_generation(url, {})
    requests = backend.decode_generation(url, {}, b'{"model": "body"}') if backend else []
    assert next(((item.backend, item.api, item.model) for item in requests), None) == expected


def test_chat_conversion():
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA", "detail": "low"}},
        {"type": "file", "file": {"file_id": "file-1"}},
    ]
    calls = [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}", "parsed_arguments": {}}},
        {"id": "b", "type": "custom", "custom": {"name": "g", "input": "x"}},
    ]
    grammar = {"syntax": "regex", "definition": "x"}
    body = {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": parts},
            {"role": "assistant", "content": "Wait", "refusal": None, "annotations": [], "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "1"},
            {"role": "tool", "tool_call_id": "b", "content": parts[:1]},
            {"role": "assistant", "content": None, "refusal": "No"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}},
            {"type": "custom", "custom": {"name": "g", "format": {"type": "grammar", "grammar": grammar}}},
        ],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": {}}},
        "verbosity": "low",
        "reasoning_effort": "high",
        "parallel_tool_calls": False,
    }
    text = {"type": "input_text", "text": "Look"}
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "low"}
    assert convert_chat_body(body) == {
        "input": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [text, image, {"type": "input_file", "file_id": "file-1"}]},
            {"role": "assistant", "content": "Wait"},
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "x"},
            {"type": "function_call_output", "call_id": "a", "output": "1"},
            {"type": "custom_tool_call_output", "call_id": "b", "output": [text]},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
        ],
        "tools": [
            {"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": False},
            {"type": "custom", "name": "g", "format": {"type": "grammar", **grammar}},
        ],
        "tool_choice": {"type": "function", "name": "f"},
        "text": {"format": {"type": "json_schema", "name": "s", "schema": {}}, "verbosity": "low"},
        "reasoning": {"effort": "high"},
        "parallel_tool_calls": False,
    }


@pytest.mark.parametrize(
    ("fields", "subject"),
    [
        ({"messages": [USER | {"name": "a"}]}, "messages[0].name"),
        ({"messages": [{"role": "function"}]}, "messages[0] with role='function'"),
        ({"messages": [USER | {"content": [{"type": "input_audio"}]}]}, "content[0] of type 'input_audio'"),
        ({"messages": [USER | {"content": 3}]}, "messages[0].content of type int"),
        ({"tools": [{"type": "function", "function": {"name": "f", "new": 1}}]}, "tools[0].new"),
        ({"prediction": {"type": "content"}}, "prediction"),
        ({"modalities": ["text", "audio"]}, "modalities"),
    ],
)
def test_lossy_conversion_is_an_error(fields, subject):
    with pytest.raises(UncountableError, match=re.escape(f"{subject} has no equivalent")):
        convert_chat_body({"messages": [USER]} | fields)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"input": [USER, {"id": "msg_1"}]}, "input[1] (an item reference)"),
        ({"input": [{"type": "reasoning", "id": "rs_1"}]}, "input[0] (reasoning without encrypted_content)"),
        ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0].audio"),
        (
            {"tools": [{"environment": {"skills": [{"type": "skill_reference"}]}}]},
            "tools[0] (a skill_reference)",
        ),
        (
            {"input": [{"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}], "conversation": None},
            "",
        ),
    ],
)
def test_server_state(body, expected):
    assert (find_server_state(body) or "").partition(",")[0] == expected


def test_usage_of_plain_and_streamed_responses():
    response = {"output": [{"type": "function_call"}], "usage": RESPONSES_USAGE}
    for events in ([response], [{"response": {"usage": None}}, {"response": response}]):
        assert decode_usage("responses", {}, *events) == TokenUsage(50, 4, 30, 10)
    for events in ([{"usage": CHAT_USAGE}], [{"usage": None}, {"choices": [], "usage": CHAT_USAGE}]):
        assert decode_usage("chat", {"n": 1}, *events) == TokenUsage(50, 4, 30)
    with pytest.raises(RequestError, match="include_usage"):
        decode_usage("chat", {"stream": True}, {"usage": None}, {"usage": None})
    with pytest.raises(ValueError, match=r"usage\.prompt_tokens .* not '5'"):
        decode_usage("chat", {}, {"usage": {"prompt_tokens": "5"}})


@pytest.mark.parametrize(
    ("api", "body", "item_type", "message"),
    [
        ("responses", {}, "web_search_call", "web_search_call"),
        ("responses", {}, "compaction", "compaction"),
        ("responses", {"truncation": "auto"}, "message", "truncation"),
        ("responses", {"previous_response_id": "resp_1"}, "message", "previous_response_id"),
        ("responses", {"reasoning": {"mode": "pro"}}, "message", "several model calls"),
        ("chat", {"n": 2}, "message", "n=2"),
        ("chat", {"web_search_options": {}}, "message", "web search"),
        ("chat", {"data_sources": [{}]}, "message", "data_sources"),
    ],
)
def test_usage_that_is_not_the_requests_own_count(api, body, item_type, message):
    with pytest.raises(RequestError, match=message):
        decode_usage(api, body, {"output": [{"type": item_type}], "usage": RESPONSES_USAGE | CHAT_USAGE})
