"""The fake server rejects what the service does, so that a test of a valid request can fail."""

import anthropic
import pytest

from tests.support.builders import (
    build_assistant_message,
    build_text_block,
    build_tool,
    build_user_message,
)
from tests.support.samples import (
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    THINKING_BLOCK,
)

FORCED_TOOL = {"tools": [build_tool("find")], "tool_choice": {"type": "any"}}


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (HAIKU, {"max_tokens": 64_001}, "maximum allowed number of output tokens"),
        (HAIKU, {"inference_geo": "us"}, "does not support inference_geo"),
        (NEW_MODEL, {"temperature": 0}, "`temperature` is deprecated"),
        (OLD_MODEL, {"messages": [*HELLO, build_assistant_message("{")]}, "prefill"),
        (OLD_MODEL, {"tools": [{"name": "find", "inputSchema": {}}]}, "input_schema: Field required"),
        (
            OLD_MODEL,
            FORCED_TOOL | {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            "forces tool use",
        ),
    ],
)
def test_invalid_generation_is_rejected(connected, model, fields, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        anthropic.Anthropic().messages.create(model=model, max_tokens=2000, messages=HELLO, extra_body=fields)


def test_bedrock_generation_needs_an_inference_profile(connected):
    create, model = anthropic.AnthropicBedrock().messages.create, f"anthropic.{HAIKU}-20251001-v1:0"
    assert create(model=f"global.{model}", max_tokens=1, messages=HELLO).usage.input_tokens
    with pytest.raises(anthropic.BadRequestError, match="on-demand throughput"):
        create(model=model, max_tokens=1, messages=HELLO)


def test_signature_is_bound_to_the_system_prompt(connected):
    connected.binds_signatures = True
    create = anthropic.Anthropic().messages.create
    request = {
        "model": NEW_MODEL,
        "max_tokens": 1,
        "messages": [
            *HELLO,
            build_assistant_message(THINKING_BLOCK, build_text_block("Hi.")),
            build_user_message("Bye"),
        ],
    }
    for _ in range(2):
        assert create(system="Be brief.", **request).usage.input_tokens
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        create(**request)
