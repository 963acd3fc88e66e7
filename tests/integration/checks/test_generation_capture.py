"""Each generation call is reported once, and tracking never affects the call."""

import asyncio
import http.client
import io
import json
import urllib.request
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiobotocore.session
import aiohttp
import anthropic
import boto3
import cassetter
import httpcore
import httpx
import httpx2
import pytest
import requests
import responses
import respx
import urllib3
import vcr
from botocore.stub import Stubber

from tests.integration.backends.routes import AiplatformRoute
from tests.support.builders import build_user_message
from tests.support.fake_server import compute_fake_count
from tests.support.fake_server.generation import build_message
from tests.support.samples import HELLO, OLD_MODEL
from tokvcr import state
from tokvcr.errors import RequestError
from tokvcr.integrations.generations import MODIFIED_REASON, UNREADABLE_REASON
from tokvcr.manifests import LEGACY_COMPLETION_REASON, OTHER_VENDOR_REASON

BODY = {"model": OLD_MODEL, "max_tokens": 9, "messages": HELLO}
CONTENT = json.dumps(BODY).encode()
PROFILE = f"us.anthropic.{OLD_MODEL}"
CONVERSE = {"modelId": PROFILE, "messages": [build_user_message({"text": "Hello there"})]}
TOKEN_COUNT = compute_fake_count(model=OLD_MODEL, messages=HELLO)
MOCK_URL = "http://127.0.0.1"


@pytest.fixture
def reported(harness, monkeypatch):
    """Enable tracking, and collect what the adapters report."""
    reported = SimpleNamespace(requests=[], max_tokens=[], untracked=[])

    def report_generation(request, config, max_tokens):
        reported.requests.append(request)
        reported.max_tokens.append(max_tokens)

    with harness.recording():
        state.get_current_session().scope.track = True
        monkeypatch.setattr(state.get_handler(), "report_generation", report_generation)
        monkeypatch.setattr(state.get_handler(), "report_untracked", reported.untracked.append)
        yield reported


def list_models(reported):
    assert reported.untracked == []
    return [request.model for request in reported.requests]


def create_mock_client(*statuses, bodies=None):
    remaining_statuses = iter(statuses)

    def respond(request):
        if bodies is not None:
            bodies.append(request.read())
        status = next(remaining_statuses, 200)
        return httpx2.Response(
            status, headers={"retry-after-ms": "1"}, json=build_message("OK.", OLD_MODEL, 1, 1)
        )

    return httpx2.Client(base_url=MOCK_URL, transport=httpx2.MockTransport(respond))


def post_httpx(url, headers):
    return httpx.post(url, headers=headers, json=BODY, verify=False).status_code


def post_httpx2_async(url, headers):
    async def post():
        async with httpx2.AsyncClient(verify=False) as client:
            return (await client.post(url, headers=headers, json=BODY)).status_code

    return asyncio.run(post())


def post_requests(url, headers):
    return requests.post(url, headers=headers, json=BODY).status_code


def post_aiohttp(url, headers):
    async def post():
        base_url = url.removesuffix("messages")
        async with (
            aiohttp.ClientSession(base_url, headers=headers) as session,
            session.post("messages", json=BODY) as response,
        ):
            return response.status

    return asyncio.run(post())


def request_aiohttp(url, headers):
    async def post():
        async with aiohttp.ClientSession() as session:
            response = await session.request("post", url, headers=headers, data=CONTENT)
            await response.read()
            return response.status

    return asyncio.run(post())


def post_urllib3(url, headers):
    with urllib3.PoolManager() as pool:
        return pool.request("POST", url, headers=headers, json=BODY).status


def post_urllib(url, headers):
    with urllib.request.urlopen(urllib.request.Request(url, CONTENT, headers)) as response:
        return response.status


def post_http_client(url, headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(
            "POST", urlsplit(url).path, io.BytesIO(CONTENT), headers | {"content-length": len(CONTENT)}
        )
        return connection.getresponse().status


def post_httpcore(url, headers):
    return httpcore.request("POST", url, headers=headers, content=CONTENT).status


CASSETTE_SENDERS = [post_httpx, post_httpx2_async, post_requests, request_aiohttp, post_urllib3]


def send_to_service(send, service):
    headers = {"x-api-key": service.account.api_key, "anthropic-version": "2023-06-01", "anthropic-beta": "a"}
    assert send(f"{service.url}/v1/messages", headers | {"content-type": "application/json"}) == 200


@pytest.mark.parametrize(
    "send", [*CASSETTE_SENDERS, post_aiohttp, post_urllib, post_http_client, post_httpcore]
)
def test_plain_http_is_reported_like_the_sdk_call(send, reported, service):
    send_to_service(send, service)
    anthropic.Anthropic().beta.messages.create(**BODY, betas=["a"])

    assert list_models(reported) == [OLD_MODEL] * 2
    assert reported.requests[0] == reported.requests[1]
    assert reported.max_tokens == [9, 9]


@pytest.mark.parametrize(
    ("use_cassette", "senders"),
    [(vcr.use_cassette, [*CASSETTE_SENDERS, post_urllib]), (cassetter.use_cassette, CASSETTE_SENDERS)],
    ids=["vcrpy", "cassetter"],
)
def test_request_is_reported_when_a_cassette_records_or_answers_it(
    use_cassette, senders, reported, service, tmp_path
):
    options = {}
    if use_cassette is cassetter.use_cassette:
        options["intercept"] = ["httpx", "httpx2", "requests", "aiohttp", "urllib3"]
    for send in senders:
        reported.requests.clear()
        service.requests.clear()
        for record_mode in ("once", "none"):
            with use_cassette(str(tmp_path / f"{send.__name__}.yaml"), record_mode=record_mode, **options):
                send_to_service(send, service)
        assert (list_models(reported), len(service.requests)) == ([OLD_MODEL] * 2, 1), send.__name__


def test_request_is_reported_when_a_mock_library_answers_it(reported, service):
    with respx.mock() as router, responses.RequestsMock() as requests_mock:
        router.post(f"{service.url}/v1/messages").respond(200)
        requests_mock.post(f"{service.url}/v1/messages")
        send_to_service(post_httpx, service)
        send_to_service(post_requests, service)

    assert (list_models(reported), service.requests) == ([OLD_MODEL] * 2, [])


def test_watch_counts_plain_http(harness, service):
    for context in harness.record_then_replay():
        with context as tokens, tokens.watch() as sent:
            create_mock_client().post("/v1/messages", json=BODY)
            create_mock_client().post(f"/model/{PROFILE}/converse", json={"messages": CONVERSE["messages"]})
            create_mock_client().post("/v1/chat/completions", json=BODY)
        assert [(count, count.backend) for count in sent] == [
            (TOKEN_COUNT, "direct"),
            (TOKEN_COUNT, "bedrock"),
        ]


def test_watch_rejects_a_body_that_reading_would_consume(harness):
    with pytest.raises(RequestError, match="iterator"), harness.recording() as tokens, tokens.watch():
        create_mock_client().post("/v1/messages", content=iter([CONTENT]))


@pytest.mark.parametrize("middleware", [[], [lambda request, call_next: call_next(request)]])
def test_sdk_retries_are_one_request(middleware, reported):
    bodies = []
    http_client = create_mock_client(429, 500, bodies=bodies)
    client = anthropic.Anthropic(http_client=http_client, middleware=middleware)
    client.messages.create(**BODY | {"messages": iter(HELLO)})

    assert list(map(json.loads, bodies)) == [BODY] * 3
    assert list_models(reported) == [OLD_MODEL]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
def test_repetition_is_a_retry_only_after_a_failure(path, reported):
    client = create_mock_client(429, 500, 200, 200)
    for _ in range(4):
        client.post(path, json=BODY)

    assert len(reported.requests + reported.untracked) == 2


def test_failure_before_a_watch_block_does_not_hide_its_request(recording_tokens):
    for _ in range(2):
        with recording_tokens.watch() as sent:
            create_mock_client(500).post("/v1/messages", json=BODY)
        assert sent == [TOKEN_COUNT]


def test_failed_call_is_reported_and_keeps_its_error(reported):
    with pytest.raises(anthropic.BadRequestError):
        anthropic.Anthropic(http_client=create_mock_client(400)).messages.create(**BODY)

    assert list_models(reported) == [OLD_MODEL]


def test_batch_is_reported_by_entry(reported):
    entries = [{"custom_id": model, "params": BODY | {"model": model}} for model in ("claude-a", "claude-b")]
    create_mock_client().post("/v1/messages/batches", json={"requests": entries})
    anthropic.Anthropic(http_client=create_mock_client()).messages.batches.create(requests=entries)

    assert list_models(reported) == ["claude-a", "claude-b"] * 2
    assert reported.max_tokens == [9] * 4


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/messages", b"not JSON", [UNREADABLE_REASON]),
        ("/v1/messages", {"model": OLD_MODEL}, [UNREADABLE_REASON]),
        ("/v1/messages", BODY | {"model": "gpt-5"}, [OTHER_VENDOR_REASON]),
        ("/v1/messages/batches", {"requests": [{}]}, [UNREADABLE_REASON]),
        ("/v1/complete", {"prompt": "Human:"}, [LEGACY_COMPLETION_REASON]),
        ("/model/anthropic.claude-v2/invoke", {"prompt": "Human:"}, [LEGACY_COMPLETION_REASON]),
        ("/model/amazon.nova-pro-v1:0/converse", {"messages": []}, [OTHER_VENDOR_REASON]),
        ("/v1/chat/completions?api-version=1", BODY, [OTHER_VENDOR_REASON]),
        ("/llm/responses", {"model": "gpt-5"}, ["/responses is not under a known base URL"]),
        ("/api/chat", {"model": "llama4"}, ["/api/chat is not supported"]),
        # An application's own API.
        ("/surveys/1/responses", {"answer": 3}, []),
        ("/api/v1/messages", {"text": "Hello"}, []),
        ("/functions/invoke", BODY, []),
    ],
)
def test_uncountable_request_is_sent_unchanged(path, body, expected, reported):
    bodies, content = [], body if isinstance(body, bytes) else json.dumps(body).encode()
    create_mock_client(bodies=bodies).post(path, content=content)

    assert (bodies, reported.requests, reported.untracked) == ([content], [], expected)


def test_call_of_an_in_process_gateway_is_reported(reported):
    gateway = httpx2.MockTransport(
        lambda _: httpx2.Response(create_mock_client().post("/v1/messages", json=BODY).status_code)
    )
    httpx2.Client(transport=gateway).post(f"{MOCK_URL}/v1/chat/completions", json=BODY)

    assert (len(reported.requests), reported.untracked) == (1, [OTHER_VENDOR_REASON])


def test_streamed_body_is_not_consumed(reported):
    bodies = []
    create_mock_client(bodies=bodies).post("/v1/messages", content=iter([CONTENT]))

    assert (bodies, reported.requests, reported.untracked) == ([CONTENT], [], [UNREADABLE_REASON])


def test_unserializable_argument_raises_the_error_of_the_sdk(reported):
    with pytest.raises(TypeError, match="not JSON serializable"):
        anthropic.Anthropic().messages.create(**BODY, extra_body={"value": object()})

    assert (reported.requests, reported.untracked) == ([], [UNREADABLE_REASON])


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"model": "claude-haiku-4-5"}])
def test_request_modified_by_a_transport_is_untracked(change, reported, service):
    class ModifyingTransport(httpx2.HTTPTransport):
        def handle_request(self, request):
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            body = json.loads(request.content) | change
            return super().handle_request(httpx2.Request("POST", request.url, headers=headers, json=body))

    with httpx2.Client(transport=ModifyingTransport(verify=False)) as client:
        anthropic.Anthropic(http_client=client).messages.create(**BODY)
        send_to_service(
            lambda url, headers: client.post(url, headers=headers, json=BODY).status_code, service
        )

    assert [call.body for call in service.requests] == [BODY | change] * 2
    assert (reported.requests, reported.untracked) == ([], [MODIFIED_REASON] * 2)


def test_boto_calls_are_reported_once(reported):
    async def converse():
        async with aiobotocore.session.get_session().create_client("bedrock-runtime") as client:
            await client.converse(**CONVERSE)

    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HELLO}
    client = boto3.Session().client("bedrock-runtime")
    client.invoke_model(modelId=PROFILE, body=io.BytesIO(json.dumps(body).encode()))["body"].read()
    asyncio.run(converse())

    assert (list_models(reported), reported.max_tokens) == ([PROFILE] * 2, [9, None])


def test_uncountable_boto_call_reaches_a_stubber(reported):
    client = boto3.Session().client("bedrock-runtime")
    calls = [
        ("amazon.titan-text-express-v1", "{}"),
        ("anthropic.claude-v2", '{"prompt": ""}'),
        (PROFILE, "["),
    ]
    with Stubber(client) as stubber:
        for model, body in calls:
            stubber.add_response("invoke_model", {"body": b"stubbed", "contentType": "application/json"})
            assert client.invoke_model(modelId=model, body=body)["body"] == b"stubbed"

    assert (reported.requests, reported.untracked) == (
        [],
        [OTHER_VENDOR_REASON, LEGACY_COMPLETION_REASON, UNREADABLE_REASON],
    )


@pytest.mark.parametrize("transport", ["grpc", "grpc_asyncio", "rest"])
def test_aiplatform_raw_predict_is_reported_once(transport, reported, service):
    route = AiplatformRoute(transport=transport)
    body = {"anthropic_version": "vertex-2023-10-16", "max_tokens": 9, "messages": HELLO}
    arguments = {
        "request": {
            "endpoint": route.message(service)["endpoint"].replace("count-tokens", OLD_MODEL),
            "http_body": {"content_type": "application/json", "data": json.dumps(body).encode()},
        },
        "metadata": [("anthropic-beta", "a")],
    }

    async def predict():
        return await route.build(service).raw_predict(**arguments)

    reply = asyncio.run(predict()) if "async" in transport else route.build(service).raw_predict(**arguments)
    anthropic.AnthropicVertex().beta.messages.create(**BODY, betas=["a"])

    assert json.loads(reply.data)["content"][0]["text"] == "OK."
    assert list_models(reported) == [OLD_MODEL] * 2
    assert reported.requests[0] == reported.requests[1]
