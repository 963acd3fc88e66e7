"""The clients under test: each one's request format and count call, and the stub that measures the floor."""

import asyncio
import os
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from benchmarks.prompts import Request

MODEL = "claude-sonnet-4-6"
BEDROCK_MODEL = f"anthropic.{MODEL}"
OPENAI_MODEL = "gpt-5"
GEMINI_MODEL = "gemini-2.5-flash"

type Counter = Callable[[list[Request]], list[int]]
# With these counts, the client is built normally, and only its count method is replaced.
type StubbedCounts = Iterator[int] | None


class Client(NamedTuple):
    title: str
    build_counter: Callable[[StubbedCounts], Counter]
    # From the Messages format to the client's arguments. It runs at import, outside the timed tests.
    convert_request: Callable[[Request], Request] = dict
    model: str = MODEL


def _build_anthropic_counter(class_name: str, counts: StubbedCounts, model: str = MODEL) -> Counter:
    import anthropic

    # An explicit token keeps the token exchange out of the cassettes. `open_bench` sets the variable.
    options = {"access_token": os.environ["GOOGLE_ACCESS_TOKEN"]} if "Vertex" in class_name else {}
    messages = getattr(anthropic, class_name)(**options).messages
    if counts:
        messages.count_tokens = lambda **_: SimpleNamespace(input_tokens=next(counts))
    return lambda requests: [messages.count_tokens(model=model, **each).input_tokens for each in requests]


def _build_async_counter(counts: StubbedCounts) -> Counter:
    import anthropic

    async def return_stubbed_count(**_: Any) -> SimpleNamespace:
        return SimpleNamespace(input_tokens=next(counts))

    async def count_requests(requests: list[Request]) -> list[int]:
        return [(await messages.count_tokens(model=MODEL, **request)).input_tokens for request in requests]

    messages = anthropic.AsyncAnthropic().messages
    if counts:
        messages.count_tokens = return_stubbed_count
    loop = asyncio.new_event_loop()
    return lambda requests: loop.run_until_complete(count_requests(requests))


def _build_boto3_counter(counts: StubbedCounts) -> Counter:
    import boto3

    runtime = boto3.client("bedrock-runtime")
    if counts:
        runtime.count_tokens = lambda **_: {"inputTokens": next(counts)}
    return lambda requests: [
        runtime.count_tokens(modelId=BEDROCK_MODEL, input={"converse": request})["inputTokens"]
        for request in requests
    ]


def _build_openai_counter(counts: StubbedCounts) -> Counter:
    import openai

    resource = openai.OpenAI().responses.input_tokens
    if counts:
        resource.count = lambda **_: SimpleNamespace(input_tokens=next(counts))
    return lambda requests: [resource.count(model=OPENAI_MODEL, **each).input_tokens for each in requests]


def _build_gemini_counter(counts: StubbedCounts, vertexai: bool = False) -> Counter:
    from google import genai

    client = genai.Client(vertexai=vertexai, api_key=os.environ["GEMINI_API_KEY"])
    if counts:
        client.models.count_tokens = lambda **_: SimpleNamespace(total_tokens=next(counts))
    return lambda requests: [
        client.models.count_tokens(model=GEMINI_MODEL, **request).total_tokens for request in requests
    ]


def _build_httpx_counter(counts: StubbedCounts) -> Counter:
    import httpx

    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    client = httpx.Client(headers=headers)
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages/count_tokens"
    if counts:
        client.post = lambda *_, **__: SimpleNamespace(json=lambda: {"input_tokens": next(counts)})
    return lambda requests: [
        client.post(url, json={"model": MODEL, **request}).json()["input_tokens"] for request in requests
    ]


def _convert_to_sdk_objects(request: Request) -> Request:
    """Imitate an application that appends each reply's `content` to its history."""
    from anthropic.types import TextBlock, ToolUseBlock

    types = {"text": TextBlock, "tool_use": ToolUseBlock}
    messages = [
        turn | {"content": [types[block["type"]](**block) for block in turn["content"]]}
        if turn["role"] == "assistant"
        else turn
        for turn in request["messages"]
    ]
    return request | {"messages": messages}


def _convert_to_converse(request: Request) -> Request:
    converted: Request = {"messages": [{"role": "user", "content": [{"text": _get_text(request)}]}]}
    if "tools" in request:
        tools = _convert_tools(request, lambda schema: {"inputSchema": {"json": schema}})
        converted["system"] = [{"text": request["system"]}]
        converted["toolConfig"] = {"tools": [{"toolSpec": tool} for tool in tools]}
    return converted


def _convert_to_responses(request: Request) -> Request:
    converted = {"input": request["messages"]}
    if "tools" in request:
        converted["instructions"] = request["system"]
        converted["tools"] = _convert_tools(
            request, lambda schema: {"type": "function", "parameters": schema}
        )
    return converted


def _convert_to_gemini(request: Request) -> Request:
    converted: Request = {"contents": _get_text(request)}
    if "tools" in request:
        declarations = _convert_tools(request, lambda schema: {"parameters_json_schema": schema})
        tools = [{"function_declarations": declarations}]
        converted["config"] = {"system_instruction": request["system"], "tools": tools}
    return converted


def _convert_tools(request: Request, convert_schema: Callable[[Request], Request]) -> list[Request]:
    return [
        {"name": tool["name"], "description": tool["description"], **convert_schema(tool["input_schema"])}
        for tool in request["tools"]
    ]


def _get_text(request: Request) -> str:
    [message] = request["messages"]
    return message["content"]


_build_direct_counter = partial(_build_anthropic_counter, "Anthropic")
CLIENTS = {
    "direct": Client("`Anthropic`", _build_direct_counter),
    "async": Client("`AsyncAnthropic`", _build_async_counter),
    "bedrock": Client(
        "`AnthropicBedrock`", partial(_build_anthropic_counter, "AnthropicBedrock", model=BEDROCK_MODEL)
    ),
    "vertex": Client("`AnthropicVertex`", partial(_build_anthropic_counter, "AnthropicVertex")),
    "foundry": Client("`AnthropicFoundry`", partial(_build_anthropic_counter, "AnthropicFoundry")),
    "boto3": Client("boto3", _build_boto3_counter, _convert_to_converse),
    "openai": Client("openai", _build_openai_counter, _convert_to_responses, OPENAI_MODEL),
    "gemini": Client("google-genai", _build_gemini_counter, _convert_to_gemini, GEMINI_MODEL),
    "vertex-gemini": Client(
        "google-genai, Vertex",
        partial(_build_gemini_counter, vertexai=True),
        _convert_to_gemini,
        GEMINI_MODEL,
    ),
    "httpx": Client("httpx", _build_httpx_counter),
    # The floor and the cassette recorders have no `tokens` fixture, and call the SDK.
    "tokens": Client("`tokens.count`", _build_direct_counter),
    "objects": Client("`Anthropic`", _build_direct_counter, _convert_to_sdk_objects),
}
