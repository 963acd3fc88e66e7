"""The behaviour that is specific to OpenAI. `test_contract.py` covers what all clients share."""

import asyncio
import json

import httpx2
import openai
import pydantic
import pytest
import vcr

from tests.support.fake_server import compute_fake_count
from tokvcr.config.settings import load_settings
from tokvcr.core.registry import parse_arguments
from tokvcr.core.request import CountResponse, TokenUsage
from tokvcr.engine.recorder import Recorder
from tokvcr.errors import FixtureMiss, RecordingError, RequestError, UncountableError

MODEL = "gpt-5"
REQUEST = {"model": MODEL, "input": "How many tokens is this?"}
EXPECTED = compute_fake_count(**REQUEST)
CHAT = {"backend": "openai", "model": MODEL, "messages": [{"role": "user", "content": "Hello there"}]}


class Answer(pydantic.BaseModel):
    value: int


def count_input(client=None, **fields):
    return (client or openai.OpenAI()).responses.input_tokens.count(**REQUEST | fields).input_tokens


def test_response_wrappers_and_the_call_observer(harness):
    async def count_async():
        async with openai.AsyncOpenAI(on_call_finished=events.append) as client:
            resource = client.responses.input_tokens.with_streaming_response
            async with resource.count(**REQUEST) as response:
                return await response.parse()

    for session in harness.record_then_replay():
        events = []
        with session:
            resource = openai.OpenAI(on_call_finished=events.append).responses.input_tokens
            raw = resource.with_raw_response.count(**REQUEST)
            with resource.with_streaming_response.count(**REQUEST) as streamed:
                replies = [
                    raw.parse(),
                    streamed.parse(),
                    resource.count(**REQUEST),
                    asyncio.run(count_async()),
                ]
        assert {(type(reply).__name__, reply.input_tokens, reply.object) for reply in replies} == {
            ("InputTokenCountResponse", EXPECTED, "response.input_tokens")
        }
        assert [event.outcome for event in events] == ["success"] * 4
        assert raw.call_summary is events[0]


def test_replayed_error_has_the_sdk_type_and_code(harness, service):
    service.force(404, message="No such model.")
    for session in (harness.recording(errors=True), harness.replaying(errors=True)):
        with session, pytest.raises(openai.NotFoundError, match="No such model") as caught:
            count_input()
        assert (caught.value.code, caught.value.type) == ("model_not_found", "invalid_request_error")


def test_constructor_needs_no_key_only_in_a_project_with_an_openai_fixture(harness, service):
    with harness.replaying(), pytest.raises(openai.OpenAIError, match="OPENAI_API_KEY"):
        openai.OpenAI()
    service.counts_on_azure = True
    with harness.recording():
        count_input()
        count_input(openai.AzureOpenAI())
    assert sorted(fixture["backend"] for fixture in harness.read_fixtures()) == ["azure-openai", "openai"]
    with harness.replaying():
        for client in (openai.OpenAI(), openai.AzureOpenAI()):
            assert count_input(client.with_options(timeout=1)) == EXPECTED
            with pytest.raises(openai.OpenAIError, match="Missing credentials"):
                client.responses.create(**REQUEST)
    assert openai.api_key is None


@pytest.mark.parametrize(
    "fields",
    [
        {"extra_body": {"new_field": 1}},
        {"extra_query": {"mode": "a"}},
        {"extra_headers": {"OpenAI-Beta": "b"}},
    ],
)
def test_other_fields_parameters_and_betas_are_in_the_key(harness, fields):
    with harness.recording():
        count_input()
    with pytest.raises(FixtureMiss), harness.replaying():
        count_input(**fields)


def test_beta_resource_records_derived_counts_with_its_betas(harness, service):
    with harness.recording() as tokens:
        openai.OpenAI().beta.responses.input_tokens.count(**REQUEST, betas=["feature=v1"])
        tokens.calls[0].on("gpt-5-mini")
    assert [call.headers["openai-beta"] for call in service.counts] == ["feature=v1"] * 2


def test_count_shares_the_fixture_of_the_sdk_call(harness):
    with harness.recording():
        count_input(extra_body={"instructions": "Be brief."}, input=iter(CHAT["messages"]))
    options = {"max_output_tokens": 9, "temperature": 0, "stream": True, "store": False, "tools": openai.omit}
    with harness.replaying() as tokens:
        arguments = {"model": MODEL, "instructions": "Be brief.", "input": CHAT["messages"], **options}
        for selector in ({"backend": "openai"}, {"client": openai.AsyncOpenAI()}):
            assert tokens.count(**selector, **arguments).source == "api"


def test_types_and_sdk_objects_are_counted_as_the_sdk_sends_them(harness, service):
    with harness.recording() as tokens:
        client = openai.OpenAI()
        history = [*CHAT["messages"], *client.responses.create(**REQUEST).output]
        arguments = {"model": MODEL, "input": history, "tools": [openai.pydantic_function_tool(Answer)]}
        service.script('{"value": 1}')
        with tokens.watch() as sent:
            client.responses.parse(**arguments, text_format=Answer)
        assert tokens.count(client=client, **arguments, text_format=Answer) == sent[0]
    assert len(service.counts) == 1


def test_chat_count_is_inexact_and_its_growth_fails_a_baseline(harness, service):
    with harness.recording() as tokens:
        count = tokens.count(**CHAT, max_completion_tokens=5, response_format=Answer)
        assert (count.source, count.is_exact, count.on("gpt-5-mini").source) == (
            "converted",
            False,
            "converted",
        )
        with pytest.raises(AssertionError, match="source is 'converted'"):
            count.assert_baseline()
    assert service.counts[0].body["text"]["format"]["name"] == "Answer"
    with harness.recording() as tokens:
        tokens.count(**CHAT).assert_baseline(inexact=True)
    longer = CHAT | {"messages": [{"role": "user", "content": "Hello there, with several more words"}]}
    with pytest.raises(AssertionError, match="grew"), harness.recording() as tokens:
        tokens.count(**longer).assert_baseline(inexact=True)
    with pytest.raises(AssertionError, match="cannot be compared"), harness.recording() as tokens:
        tokens.count(backend="openai", model=MODEL, input=CHAT["messages"]).assert_baseline()


def test_chat_usage_takes_precedence_over_a_converted_count(harness):
    with harness.recording() as tokens:
        tokens.count(**CHAT)
    settings = load_settings()._replace(dir=harness.directory)
    request = parse_arguments(settings, "openai", None, {"model": MODEL, "messages": CHAT["messages"]})
    Recorder(settings).record_usage(request, CountResponse(usage=TokenUsage(77)))
    with harness.replaying() as tokens:
        count = tokens.count(**CHAT)
    assert (count, count.source, count.is_exact) == (77, "usage", True)


def test_server_state_is_never_stored(harness):
    fields = {"conversation": "conv_1"}
    with pytest.raises(UncountableError, match="conversation, whose"), harness.recording() as tokens:
        tokens.count(backend="openai", **REQUEST, **fields)
    with pytest.raises(RecordingError, match="conversation, whose"), harness.recording():
        count_input(**fields)
    with pytest.raises(FixtureMiss, match="conversation, whose"), harness.replaying():
        count_input(openai.OpenAI(api_key="unused"), **fields)
    assert harness.read_fixtures() == []


def test_mcp_credentials_are_sent_and_not_stored(harness, service):
    tool = {
        "type": "mcp",
        "server_label": "shop",
        "authorization": "first-value",
        "headers": {"x": "other-value"},
    }
    with harness.recording():
        count_input(tools=[tool], input="On 2027-01-05")
    assert [call.body["tools"] for call in service.counts] == [[tool]]
    assert "-value" not in harness.dump_fixtures()
    with harness.replaying():
        count_input(tools=[tool | {"authorization": "second"}], input="On 2027-01-05")


def test_call_ids_stay_linked_in_the_normalized_request(harness, service):
    call_ids = ["call_8fK2mQx7Lp4Rt9Bn3Vd6Hs5M", "call_Zx81Qw4Er7Ty0Ui3Op6As9Df"]
    calls = [
        {"id": id_, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id_ in call_ids
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": "done"} for id_ in reversed(call_ids)]
    with harness.recording() as tokens:
        tokens.count(**CHAT | {"messages": [{"role": "assistant", "tool_calls": calls}, *results]})
    first, second, *outputs = (item["call_id"] for item in service.counts[1].body["input"])
    assert outputs == [second, first]
    assert len({first, second, *call_ids}) == 4


def test_derived_count_of_a_plain_http_request_uses_only_its_url_and_key(harness, service):
    url, key = service.env()["OPENAI_BASE_URL"], service.account.openai_key
    with harness.recording(env={"OPENAI_API_KEY": "other-key", "OPENAI_ORG_ID": "org-other"}) as tokens:
        httpx2.post(f"{url}/responses/input_tokens", json=REQUEST, headers={"authorization": f"Bearer {key}"})
        assert tokens.calls[0].on("gpt-5-mini").source == "api"
    assert "other" not in json.dumps(dict(service.counts[1].headers))


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gemini-2.5-flash", "llama-3.3-70b", "gpt-oss-120b"])
def test_another_vendors_model_is_not_sent(harness, service, model):
    with pytest.raises(RequestError, match=model), harness.recording() as tokens:
        tokens.count(**CHAT | {"model": model})
    assert service.counts == []


def test_watch_reports_each_generation_once(harness):
    async def stream_chat():
        async with openai.AsyncOpenAI() as client:
            stream = await client.chat.completions.create(model=MODEL, messages=CHAT["messages"], stream=True)
            return [chunk async for chunk in stream]

    with harness.recording() as tokens, tokens.watch() as sent:
        usage = openai.OpenAI().responses.create(**REQUEST, max_output_tokens=20).usage
        asyncio.run(stream_chat())
    assert [count.source for count in sent] == ["api", "converted"]
    assert sent[0] == usage.input_tokens


def test_cassette_still_answers_a_count_with_server_state(harness):
    cassette_path = str(harness.project.path / "count.yaml")
    with harness.disabled(), vcr.use_cassette(cassette_path):
        client = openai.OpenAI()
        expected = count_input(client, previous_response_id="resp_1")
    with harness.recording():
        count_input()
    with harness.replaying(), vcr.use_cassette(cassette_path, record_mode="none"):
        assert count_input(client, previous_response_id="resp_1") == expected
    assert len(harness.read_fixtures()) == 1


def test_tracking_does_not_convert_a_chat_request(project):
    project.write(
        "test_chat.py",
        f"""
        import openai

        def test_chat():
            openai.OpenAI().chat.completions.create(model={MODEL!r}, messages={CHAT["messages"]!r})
        """,
    )
    project.record("--tokvcr-track", "--tokvcr-accept").assert_outcomes(passed=1)
    assert [baseline["source"] for baseline in project.read_baselines()] == ["estimate"]
