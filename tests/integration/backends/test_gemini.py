"""The Gemini provider, through google-genai and the fake server."""

import asyncio
import enum
from typing import Literal

import httpx
import pydantic
import pytest
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials

from tests.support.fake_server import compute_fake_count
from tokvcr.errors import RecordingError, TokvcrError, UncountableError

MODEL = "gemini-2.5-flash"
CONTENTS = [{"role": "user", "parts": [{"text": "Where is my order?"}]}]
SYSTEM = {"role": "user", "parts": [{"text": "Answer in one sentence."}]}
TOOLS = [{"functionDeclarations": [{"name": "find_order", "description": "Finds an order."}]}]
EXPECTED_COUNT = compute_fake_count(model=MODEL, contents=CONTENTS)
BACKENDS = ("gemini", "vertex-gemini")


def create_client(backend, **options):
    if backend == "gemini":
        return genai.Client(**options)
    return genai.Client(vertexai=True, project="orders-project", location="europe-west4", **options)


def count_with_sdk(client, is_async=False, **arguments):
    arguments = {"model": MODEL, "contents": "Where is my order?"} | arguments
    if not is_async:
        return client.models.count_tokens(**arguments)

    async def count():
        async with client.aio as async_client:
            return await async_client.models.count_tokens(**arguments)

    return asyncio.run(count())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_sdk_count_replays_with_an_unconfigured_client(harness, backend, is_async):
    with harness.recording():
        recorded = count_with_sdk(create_client(backend), is_async)
    with harness.replaying() as tokens:
        replayed = count_with_sdk(genai.Client(vertexai=backend != "gemini"), is_async)
        assert tokens.count(backend=backend, model=MODEL, contents="Where is my order?") == EXPECTED_COUNT
    assert type(replayed) is types.CountTokensResponse
    assert recorded.total_tokens == replayed.total_tokens == EXPECTED_COUNT
    (fixture,) = harness.read_fixture_texts()
    assert not any(text in fixture for text in ("orders-project", "europe-west4", "v1beta"))


@pytest.mark.parametrize("has_client", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_system_instruction_and_tools_are_counted(harness, backend, has_client):
    config = {"system_instruction": "Answer in one sentence.", "tools": TOOLS, "temperature": 0.5}
    expected = compute_fake_count(model=MODEL, contents=CONTENTS, systemInstruction=SYSTEM, tools=TOOLS)
    for session in harness.record_then_replay():
        with session as tokens:
            route = {"client": create_client(backend)} if has_client else {"backend": backend}
            assert tokens.count(model=MODEL, contents=CONTENTS, config=config, **route) == expected


class Address(pydantic.BaseModel):
    zip_code: str
    city: str | None = None


class Priority(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Order(pydantic.BaseModel):
    kind: Literal["order"]
    priority: Priority
    billing_address: Address | None
    stops: list[Address] = pydantic.Field(max_length=3)
    quantity: int | str


def find_order(order_id: int, include_items: bool = False) -> str:
    """Finds an order."""


def build_generation_cases():
    call = {"function_call": {"name": "find_order", "args": {"z_last": None, "a_first": 1.0}}}
    result = {"functionResponse": {"name": "find_order", "response": {"item_count": 2}}}
    image = {"inline_data": {"mime_type": "image/png", "data": b"\xfb\xff\xfe"}}
    schema = {"type": "object", "properties": {"z_last": {"type": "string"}, "a_first": {"type": "integer"}}}
    declaration = {"parameters": schema, "name": "cancel_order"}
    file = types.File(uri="https://generativelanguage.googleapis.com/v1beta/files/a1", mime_type="text/plain")
    return [
        (["Describe it.", image, call, result, ["First.", "Second."]], None),
        ([types.Content(role="user", parts=[types.Part(text="Hi")]), types.Part(**image), file], None),
        ({"role": "user", "parts": [{"text": "Hi", "thought_signature": b"\xff\xfe\xfd"}]}, None),
        (
            "Hi",
            {"systemInstruction": ["Be brief.", "Be kind."], "thinking_config": {"thinking_budget": 128}},
        ),
        ("Hi", {"tools": [{"function_declarations": [declaration]}, {"google_search": {}}, find_order]}),
        ("Hi", types.GenerateContentConfig(tools=[find_order], response_schema=Order, max_output_tokens=9)),
        ("Hi", {"response_schema": Order.model_json_schema(), "response_mime_type": "application/json"}),
        ("Hi", {"response_schema": types.Schema(**schema)}),
        ("Hi", {"response_schema": list[Address], "automatic_function_calling": {"disable": True}}),
        ("Hi", {"response_json_schema": Order.model_json_schema()}),
        ("Hi", {"tools": TOOLS, "tool_config": {"function_calling_config": {"mode": "any"}}}),
        (
            "Hi",
            {
                "http_options": {
                    "extra_body": {"generationConfig": {"mediaResolution": "MEDIA_RESOLUTION_LOW"}}
                }
            },
        ),
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_arguments_have_the_key_of_the_generation_that_the_sdk_sends(harness, service, backend):
    with harness.recording() as tokens:
        client = create_client(backend)
        # The SDK modifies a schema in place, so each call gets its own arguments.
        for (contents, config), arguments in zip(
            build_generation_cases(), build_generation_cases(), strict=True
        ):
            expected = tokens.count(backend=backend, model=MODEL, contents=contents, config=config)
            request_count = len(service.counts)
            with tokens.watch() as watched:
                client.models.generate_content(model=MODEL, contents=arguments[0], config=arguments[1])
            assert (list(watched), len(service.counts)) == ([expected], request_count), arguments


def test_watch_counts_a_streamed_generation(harness):
    with harness.recording() as tokens, tokens.watch() as watched:
        client = genai.Client()
        list(client.models.generate_content_stream(model=MODEL, contents=CONTENTS))
    assert list(watched) == [EXPECTED_COUNT]


def test_plain_http_forms_share_a_fixture_without_the_key(harness, service):
    key = service.env()["GEMINI_API_KEY"]
    wrapped = {"generate_content_request": {"model": f"models/{MODEL}", "contents": CONTENTS}}
    with harness.recording():
        httpx.post(f"{service.url}/v1/models/{MODEL}:countTokens?key={key}", json=wrapped)
    with harness.replaying():
        response = httpx.post(f"{service.url}/v1beta/models/{MODEL}:countTokens", json={"contents": CONTENTS})
    assert response.json()["totalTokens"] == EXPECTED_COUNT
    assert key not in harness.dump_fixtures()


def test_stored_error_replays_as_the_sdk_error(harness):
    for session in (harness.recording(errors=True), harness.replaying(errors=True)):
        with session, pytest.raises(errors.ClientError) as raised:
            count_with_sdk(genai.Client(), model="unknown-model")
        assert (raised.value.code, raised.value.status) == (404, "NOT_FOUND")


def test_invalid_key_error_is_not_stored(harness):
    with (
        pytest.raises((errors.ClientError, RecordingError), match="API key not valid"),
        harness.recording(errors=True),
    ):
        count_with_sdk(genai.Client(api_key="an-invalid-key"))
    assert harness.read_fixtures() == []


def test_cached_content_is_not_counted(harness, service):
    with pytest.raises(UncountableError, match="cachedContent"), harness.recording() as tokens:
        tokens.count(
            backend="gemini", model=MODEL, contents="Hi", config={"cached_content": "cachedContents/a"}
        )
    assert service.counts == []


def test_tool_credentials_are_sent_and_not_stored(harness, service):
    def build_config(key):
        return {"tools": [{"google_maps": {"auth_config": {"api_key": key}}}]}

    with harness.recording() as tokens:
        recorded = tokens.count(backend="gemini", model=MODEL, config=build_config("first-value"))
    with harness.replaying() as tokens:
        assert tokens.count(backend="gemini", model=MODEL, config=build_config("second-value")) == recorded
    assert "first-value" in str(service.counts[0].body)
    assert not any("first-value" in file.read_text() for file in harness.directory.rglob("*.json"))


def test_closed_client_can_still_record(harness):
    with harness.recording() as tokens:
        (client := create_client("vertex-gemini")).close()
        assert (
            tokens.count(client=client, model=f"publishers/google/models/{MODEL}", contents=CONTENTS)
            == EXPECTED_COUNT
        )


def test_mock_transport_answers_and_nothing_is_stored(harness):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"totalTokens": 1234}))
    with harness.recording():
        client = genai.Client(http_options={"client_args": {"transport": transport}})
        assert count_with_sdk(client).total_tokens == 1234
    assert harness.read_fixtures() == []


def test_count_of_another_publisher_is_not_intercepted(harness):
    with harness.recording(), pytest.raises(errors.ClientError):
        count_with_sdk(create_client("vertex-gemini"), model="meta/llama-4")
    assert harness.read_fixtures() == []


def test_unconfigured_client_raises_except_for_a_replay(harness):
    with harness.replaying(), pytest.raises(ValueError, match="key"):
        genai.Client()
    with harness.recording():
        count_with_sdk(genai.Client())
    with harness.replaying():
        client = genai.Client()
        with pytest.raises(ValueError, match="key"):
            client.models.generate_content(model=MODEL, contents="Hi")
        assert count_with_sdk(client).total_tokens == EXPECTED_COUNT


def test_deferred_project_is_resolved_before_a_generation(harness, service, monkeypatch):
    with harness.recording():
        count_with_sdk(genai.Client())
    harness.blocks_connections = False
    with harness.replaying():
        client = genai.Client(vertexai=True, location="global")
        credentials = Credentials(service.account.google_access_token)
        monkeypatch.setattr("google.auth.default", lambda **_: (credentials, "real-project"))
        config = {"cached_content": "a1", "http_options": {"base_url": service.url}}
        client.models.generate_content(model=MODEL, contents="Hi", config=config)
    assert service.requests[-1].body["cachedContent"].startswith("projects/real-project/")


@pytest.mark.parametrize("is_async", [False, True])
def test_masked_count_with_extra_body_replays(harness, service, is_async):
    wrapped = {"model": f"models/{MODEL}", "contents": CONTENTS}
    for session, date in zip(harness.record_then_replay(), ("2026-03-14", "2026-04-15"), strict=True):
        wrapped["systemInstruction"] = {"parts": [{"text": f"Today is {date}."}]}
        config = {"http_options": {"extra_body": {"contents": None, "generateContentRequest": wrapped}}}
        with session:
            assert count_with_sdk(genai.Client(), is_async, config=config).total_tokens > EXPECTED_COUNT


def test_request_hook_that_modifies_the_body_fails_a_replay(harness):
    def modify_body(request):
        request.stream = httpx.ByteStream(request.content.replace(b"order", b"stock"))
        del request._content

    with harness.recording():
        count_with_sdk(genai.Client())
    with pytest.raises(RecordingError, match="modified"), harness.replaying():
        count_with_sdk(
            genai.Client(http_options={"client_args": {"event_hooks": {"request": [modify_body]}}})
        )


def test_intercepted_count_of_server_state_is_not_stored(harness):
    file = types.Part.from_uri(file_uri="gs://shop/manual.pdf", mime_type="application/pdf")
    with pytest.raises(TokvcrError, match="fileData"), harness.recording():
        count_with_sdk(create_client("vertex-gemini"), contents=file)
    assert harness.read_fixtures() == []
