"""Requests for which release 0.1.0 asked the service something else than later releases do."""

import boto3
import pytest
from botocore.stub import Stubber

import tokvcr

HELLO = [{"role": "user", "content": "Hello there"}]
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
URL_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/cat.png"}}
TOOL = {"name": "find", "input_schema": {"type": "object"}}
THINKING = {"type": "thinking", "thinking": "A greeting.", "signature": "c2lnbmVk"}
HISTORY = [
    *HELLO,
    {"role": "assistant", "content": [THINKING, {"type": "text", "text": "Hi."}]},
    {"role": "user", "content": "Find my order."},
]


@pytest.mark.parametrize("backend", ["direct", "bedrock", "vertex", "foundry"])
def test_fallback(tokens, backend):
    request = {"model": "claude-sonnet-4-6", "backend": backend, "fallback": True}
    tokens.count(messages=HELLO, tools=[WEB_SEARCH], **request).assert_baseline("tool", inexact=True)
    messages = [{"role": "user", "content": [URL_IMAGE]}]
    tokens.count(messages=messages, **request).assert_baseline("image", inexact=True)


def test_server_tool_without_fallback(tokens):
    with pytest.raises(tokvcr.RequestError, match="server tool"):
        tokens.count(model="claude-sonnet-4-6", messages=HELLO, tools=[WEB_SEARCH])


@pytest.mark.parametrize("backend", ["direct", "bedrock"])
@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-4-8"])
def test_forced_tool(tokens, model, backend):
    request = {"model": model, "backend": backend, "messages": HISTORY, "tool_choice": {"type": "any"}}
    tokens.count(tools=[TOOL], **request).assert_baseline("exact")
    tokens.count(tools=[TOOL, WEB_SEARCH], fallback=True, **request).assert_baseline("inexact", inexact=True)


def test_breakdown(tokens):
    count = tokens.count(model="claude-sonnet-5-6", system="Be brief.", tools=[TOOL], messages=HISTORY)
    assert sum(count.breakdown().values()) == count.assert_baseline()


def test_converse_through_mantle(tokens):
    document = {"name": "Policy", "format": "md", "source": {"bytes": b"Returns are free."}}
    spec = {"name": "find", "description": "Finds an order.", "inputSchema": {"json": {"type": "object"}}}
    schema = {"jsonSchema": {"schema": '{"type": "object"}', "name": "order", "description": "One order."}}
    result = {"toolUseId": "a", "content": [{"json": {"found": False}}], "status": "error"}
    client = boto3.client("bedrock-runtime", region_name="us-east-1")
    reply = {
        "output": {"message": {"role": "assistant", "content": [{"text": "No."}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 0},
    }
    with Stubber(client) as stubber, tokens.watch() as sent:
        stubber.add_response("converse", reply)
        client.converse(
            modelId="us.anthropic.claude-opus-4-8",
            system=[{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
            toolConfig={"tools": [{"toolSpec": spec}], "toolChoice": {"auto": {}}},
            outputConfig={"textFormat": {"type": "json_schema", "structure": schema}},
            messages=[
                {"role": "user", "content": [{"document": document}, {"text": "Find it."}]},
                {
                    "role": "assistant",
                    "content": [{"toolUse": {"toolUseId": "a", "name": "find", "input": {}}}],
                },
                {"role": "user", "content": [{"toolResult": result}]},
            ],
        )
    sent[0].assert_baseline()
