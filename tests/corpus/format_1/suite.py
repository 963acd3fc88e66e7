"""The suite that release 0.1.0 recorded `fixtures/` and `report.json` with, against the fake server."""

import datetime
import json
import tempfile
import uuid

import anthropic
import boto3
import pytest

import tokvcr

MODEL = "claude-sonnet-4-6"
BACKENDS = ["direct", "bedrock", "vertex", "foundry"]
TOOL = {
    "name": "find_order",
    "input_schema": {
        "type": "object",
        "properties": {"zone": {"type": "string"}, "order": {"type": "integer", "description": "Its id"}},
    },
}
FIXED_VALUES = [
    "2027-01-05 09:30 (Tuesday)",
    "Tuesday, 2027-01-05",
    "2027-01-05 09:30 AM",
    "09:30:12",
    "01/05/2027",
    "2027/01/05",
    "05.01.2027",
    "2027年1月5日",
    "20270105_093012",
    "datetime.datetime(2027, 1, 5, 9, 30, 12, 482913)",
    "1799141412",
    "1799141412.482913",
    "01JGZ8Q4T7M3X9V2K5N6P8R0SW",
    "msg_01Hk7Qp2Vx9Lm4Tz8Rb3Nc6Y",
    "req_011CTa4Wd8Fj2Ks6Gh9Pu3Ze",
    "http://127.0.0.1:49213/orders",
    "<Order object at 0x7f3a9c2b4d10>",
    "/tmp/tmpdatabase",
    "Write to orders@example.com",
]


def build_messages(text):
    return [{"role": "user", "content": text}]


def build_volatile_text(directory):
    now = datetime.datetime.now(datetime.UTC)
    return (
        f"Ticket {uuid.uuid4()} ({uuid.uuid4().hex}) of {now:%Y-%m-%d} was opened at "
        f"{now.isoformat(timespec='microseconds')}, on {now:%A, %B} {now.day}, {now:%Y}.\n"
        f"The log is {directory}/app.log and the trace is trace-{uuid.uuid4().hex[:6]}."
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_plain(tokens, backend):
    count = tokens.count(
        backend=backend,
        model=MODEL,
        system="Be brief.\nBe kind.",
        tools=[TOOL],
        messages=build_messages("Hi"),
    )
    count.assert_baseline()


@pytest.mark.parametrize("backend", BACKENDS)
def test_masked_values(tokens, backend, tmp_path):
    messages = build_messages(build_volatile_text(tmp_path))
    tokens.count(backend=backend, model=MODEL, messages=messages).assert_baseline("masked")


@pytest.mark.parametrize("backend", BACKENDS)
def test_all_fixed_values(tokens, backend):
    messages = build_messages(f"{uuid.uuid4()}\n" + "\n".join(FIXED_VALUES))
    tokens.count(backend=backend, model=MODEL, messages=messages).assert_baseline()


@pytest.mark.parametrize("index", range(len(FIXED_VALUES)))
def test_fixed_value(tokens, index):
    tokens.count(
        model=MODEL, messages=build_messages(f"Value: {FIXED_VALUES[index]} ends.")
    ).assert_baseline()


def test_temporary_directory(tokens):
    with tempfile.TemporaryDirectory() as directory:
        tokens.count(model=MODEL, messages=build_messages(f"List {directory}/src")).assert_baseline()


@pytest.mark.tokvcr(baseline=True)
def test_tool_loop():
    call_id = f"toolu_{uuid.uuid4().hex[:24]}"
    call = {"type": "tool_use", "id": call_id, "name": "find_order", "input": {"zone": "eu", "order": 7}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "Shipped"}
    history = [
        *build_messages("Order 7?"),
        {"role": "assistant", "content": [call]},
        *build_messages([result]),
    ]
    for length in (1, 3):
        anthropic.Anthropic().messages.count_tokens(model=MODEL, tools=[TOOL], messages=history[:length])


@pytest.mark.tokvcr(baseline=True)
def test_converse_and_mantle():
    client, model = boto3.client("bedrock-runtime"), f"anthropic.{MODEL}"
    messages = build_messages([{"text": f"Order {uuid.uuid4()} at 09:30:12"}])
    client.count_tokens(modelId=model, input={"converse": {"messages": messages}})
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": build_messages("Hi")}
    client.count_tokens(modelId=model, input={"invokeModel": {"body": json.dumps(body)}})
    anthropic.AnthropicBedrockMantle().messages.count_tokens(model=model, messages=build_messages("Hi"))


def test_rerouted_to_mantle(tokens):
    tokens.count(backend="bedrock", model="claude-opus-4-8", messages=build_messages("Hi")).assert_baseline()


def test_breakdown_and_upgrade(tokens):
    count = tokens.count(model=MODEL, system="Be brief.", tools=[TOOL], messages=build_messages("Order 7?"))
    assert sum(count.breakdown().values()) == count
    count.assert_upgrade("claude-opus-4-7", "50%")


def test_fallback(tokens):
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    count = tokens.count(model=MODEL, tools=tools, messages=build_messages("News?"), fallback=True)
    assert count.source == "fallback"
    count.assert_baseline(inexact=True)


@pytest.mark.tokvcr(errors=True)
def test_refusal(tokens):
    with pytest.raises(tokvcr.RequestRefused):
        tokens.count(model="claude-unknown-1", messages=build_messages("Hi"))
