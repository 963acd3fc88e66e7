import asyncio
import inspect
import io
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import boto3
import httpx2
import pydantic
import pytest
from botocore.stub import Stubber

import tokvcr
from tests.support.builders import (
    build_assistant_message,
    build_tool_use,
    build_user_message,
    repeat_word,
)
from tests.support.fake_server import compute_fake_count, tool_use
from tests.support.fake_server.generation import build_message
from tests.support.samples import (
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    WEB_SEARCH,
)

CLIENTS = {
    "Anthropic": ("direct", OLD_MODEL),
    "AnthropicAWS": ("direct", OLD_MODEL),
    "AnthropicGoogleCloud": ("direct", OLD_MODEL),
    "AnthropicBedrock": ("bedrock", f"us.anthropic.{OLD_MODEL}"),
    "AnthropicBedrockMantle": ("bedrock", f"anthropic.{OLD_MODEL}"),
    "AnthropicVertex": ("vertex", OLD_MODEL),
    "AnthropicFoundry": ("foundry", OLD_MODEL),
}
REQUEST = {"model": OLD_MODEL, "max_tokens": 100, "messages": HELLO}
PROFILE = f"us.anthropic.{OLD_MODEL}"


class Review(pydantic.BaseModel):
    fine: bool


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}."


async def weather_async(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}."


def call_each_method(client, request):
    client.messages.create(**request, system="create")
    list(client.beta.messages.create(**request, system="create a stream", stream=True))
    with client.messages.stream(**request, system="a stream by its helper") as stream:
        assert stream.get_final_text() == "streamed"
    assert client.beta.messages.parse(**request, output_format=Review).parsed_output.fine
    client.beta.messages.tool_runner(**request, tools=[anthropic.beta_tool(weather)]).until_done()


async def call_each_method_async(client, request):
    await client.messages.create(**request, system="create")
    [_ async for _ in await client.beta.messages.create(**request, system="create a stream", stream=True)]
    async with client.messages.stream(**request, system="a stream by its helper") as stream:
        assert await stream.get_final_text() == "streamed"
    assert (await client.beta.messages.parse(**request, output_format=Review)).parsed_output.fine
    await client.beta.messages.tool_runner(
        **request, tools=[anthropic.beta_async_tool(weather_async)]
    ).until_done()
    await client.close()


def compute_generation_counts(service):
    *bodies, last = (item.body | {"model": OLD_MODEL} for item in service.requests if item.kind == "generate")
    if last.get("thread"):
        # The tool runner sent only the tool's result: the server holds the rest.
        tool_call = build_assistant_message(
            build_tool_use("any", bodies[-1]["tools"][0]["name"], city="Oslo")
        )
        last = bodies[-1] | {"messages": [*HELLO, tool_call, *last["messages"]]}
    return [compute_fake_count(**body) for body in (*bodies, last)]


def create_mock_client(seen):
    def handle_request(request):
        seen.append(json.loads(request.content))
        return httpx2.Response(200, json=build_message("mocked", OLD_MODEL, 1, 1))

    return anthropic.Anthropic(
        api_key="dummy", http_client=httpx2.Client(transport=httpx2.MockTransport(handle_request))
    )


@pytest.mark.parametrize("prefix", ["", "Async"])
@pytest.mark.parametrize("name", CLIENTS)
def test_watch_counts_each_anthropic_generation_method(harness, connected, name, prefix):
    backend, model = CLIENTS[name]
    # The fake server stores no threads, so it would reject a result without its call.
    connected.checks_bodies = False
    for context in harness.record_then_replay():
        connected.requests.clear()
        connected.script(
            "OK.",
            "OK.",
            "streamed",
            '{"fine": true}',
            tool_use("weather" + "_async" * bool(prefix), city="Oslo"),
        )
        with context as tokens, tokens.watch() as sent:
            client = getattr(anthropic, prefix + name)()
            pending = (call_each_method_async if prefix else call_each_method)(
                client, REQUEST | {"model": model}
            )
            if inspect.iscoroutine(pending):
                asyncio.run(pending)
            assert tokens.calls == sent
        assert len(set(sent)) == 6
        assert sent == compute_generation_counts(connected)
        assert {(count.model, count.backend, count.source) for count in sent} == {(model, backend, "api")}


@pytest.mark.parametrize("name", ["AnthropicAWS", "AsyncAnthropicGoogleCloud"])
def test_platform_client_records_with_no_key_for_the_claude_api(harness, service, name):
    with harness.recording(env={"ANTHROPIC_API_KEY": None}) as tokens, tokens.watch() as sent:
        reply = getattr(anthropic, name)().messages.create(**REQUEST)
        if inspect.isawaitable(reply):
            asyncio.run(reply)
    assert sent == [compute_fake_count(model=OLD_MODEL, messages=HELLO)]
    assert len(service.counts) == 1


def test_streamed_thread_includes_turns_before_the_block(recording_tokens):
    thread = anthropic.Anthropic().beta.messages.thread(model=OLD_MODEL, max_tokens=9, system=repeat_word(50))
    thread.send(*HELLO)
    with recording_tokens.watch() as sent, thread.stream(build_user_message("More")) as stream:
        stream.until_done()
    messages = [*HELLO, build_assistant_message("OK."), build_user_message("More")]
    assert sent == [compute_fake_count(model=OLD_MODEL, system=repeat_word(50), messages=messages)]


@pytest.mark.parametrize("fallback", [False, True])
def test_manually_continued_thread_raises(harness, service, fallback):
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    with (
        pytest.raises(tokvcr.TokvcrError, match="only the server"),
        harness.recording() as tokens,
        tokens.watch(fallback=fallback),
    ):
        create_mock_client([]).beta.messages.create(**REQUEST, thread=thread)
    assert not service.requests


@pytest.mark.parametrize("model", [PROFILE, f"global.anthropic.{NEW_MODEL}", "application profile"])
def test_watch_counts_each_boto3_generation_method(harness, connected, model):
    real = NEW_MODEL if NEW_MODEL in model else OLD_MODEL
    model = connected.add_profile(f"anthropic.{OLD_MODEL}") if " " in model else model
    harness.project.write_settings(models={real: {"max_output": 50_000}})

    def build_body(size):
        fields = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "temperature": 1}
        return json.dumps(fields | {"messages": [build_user_message(repeat_word(size))]})

    for context in harness.record_then_replay():
        with context as tokens, tokens.watch() as sent:
            client, options = boto3.client("bedrock-runtime"), {"inferenceConfig": {"maxTokens": 100_000}}
            client.converse(modelId=model, messages=[build_user_message({"text": repeat_word(1)})], **options)
            assert list(
                client.converse_stream(
                    modelId=model, messages=[build_user_message({"text": repeat_word(2)})]
                )["stream"]
            )
            reply = client.invoke_model(modelId=model, body=io.BytesIO(build_body(3).encode()))
            assert json.load(reply["body"])["content"][0]["text"] == "OK."
            assert list(client.invoke_model_with_response_stream(modelId=model, body=build_body(4))["body"])
        assert sent == [
            compute_fake_count(model=real, messages=[build_user_message(repeat_word(size))])
            for size in (1, 2, 3, 4)
        ]
        with pytest.raises(AssertionError, match="max_tokens=100,000 exceeds"):
            sent[0].assert_fits()


def test_request_reaches_a_mock_transport_unchanged(harness, service):
    for context in harness.record_then_replay():
        seen = []
        with context as tokens:
            client = create_mock_client(seen)
            client.messages.create(**REQUEST, metadata={"user_id": "7"})
            with tokens.watch() as sent:
                reply = client.messages.create(
                    **REQUEST | {"messages": iter(HELLO)}, metadata={"user_id": "7"}
                )
        assert (reply.content[0].text, sent) == (
            "mocked",
            [compute_fake_count(model=OLD_MODEL, messages=HELLO)],
        )
        assert seen == [REQUEST | {"metadata": {"user_id": "7"}}] * 2
    assert [call.kind for call in service.requests] == ["count"]


def test_request_reaches_a_stubber(harness, service):
    request = {"modelId": PROFILE, "messages": [build_user_message({"text": "Hello there"})]}
    reply = {
        "output": {"message": {"role": "assistant", "content": [{"text": "stubbed"}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 0},
    }
    for context in harness.record_then_replay():
        with context as tokens, tokens.watch() as sent:
            client = boto3.client(
                "bedrock-runtime", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b"
            )
            with Stubber(client) as stubber:
                stubber.add_response("converse", reply, request)
                assert client.converse(**request)["output"] == reply["output"]
        assert sent == [compute_fake_count(model=OLD_MODEL, messages=HELLO)]
    assert [call.kind for call in service.requests] == ["count"]


def test_block_without_a_generation_request_fails(recording_tokens):
    with pytest.raises(AssertionError, match="saw no generation request"), recording_tokens.watch():
        anthropic.Anthropic().messages.count_tokens(model=OLD_MODEL, messages=HELLO)


def test_error_in_the_block_is_not_replaced(recording_tokens):
    with pytest.raises(KeyError), recording_tokens.watch():
        raise KeyError


def test_nested_blocks_count_requests_from_other_threads(recording_tokens):
    client = create_mock_client([])

    def send_request(size):
        client.messages.create(**REQUEST | {"messages": [build_user_message(repeat_word(size))]})

    with recording_tokens.watch() as outer:
        send_request(1)
        with recording_tokens.watch() as inner, ThreadPoolExecutor(4) as pool:
            list(pool.map(send_request, range(2, 6)))
    send_request(6)
    assert (sorted(outer), sorted(inner)) == ([8, 9, 10, 11, 12], [9, 10, 11, 12])


def test_assert_within_checks_the_total(recording_tokens):
    with recording_tokens.watch() as sent:
        for size in (93, 193):
            create_mock_client([]).messages.create(
                **REQUEST | {"model": HAIKU, "messages": [build_user_message(repeat_word(size))]}
            )
    assert sent.assert_within(300).assert_within("0.15%").total == 300
    with pytest.raises(AssertionError, match=r"300 tokens in all \(100 \+ 200\) is 1 over the budget of 299"):
        sent.assert_within(299)


def test_suppressed_miss_is_raised_on_exit(harness):
    def send_and_suppress():
        try:
            create_mock_client([]).messages.create(**REQUEST)
        except BaseException:
            return

    with pytest.raises(tokvcr.FixtureMiss), harness.replaying() as tokens, tokens.watch():
        send_and_suppress()


def test_server_tool_requires_fallback(harness):
    client = create_mock_client([])
    with (
        pytest.raises(tokvcr.TokvcrError, match="server tool"),
        harness.recording() as tokens,
        tokens.watch(),
    ):
        client.messages.create(**REQUEST, tools=[WEB_SEARCH])
    with harness.recording() as tokens, tokens.watch(fallback=True) as sent:
        client.messages.create(**REQUEST, tools=[WEB_SEARCH])
    assert sent[0].source == "fallback"
