"""A request that is modified below the patch point is an error, when recording and when replaying."""

import asyncio
import json

import anthropic
import boto3
import grpc
import httpx
import httpx2
import pytest
import requests
from aiobotocore.session import get_session

from tests.integration.backends.routes import (
    ANTHROPIC_ROUTES,
    MODEL,
    AiplatformRoute,
    AnthropicRoute,
    build_messages,
    parametrize_routes,
)
from tests.support.fake_server import compute_fake_count
from tokvcr.errors import RecordingError, RequestError

MESSAGES = build_messages("Hello there")
REQUEST = {"model": MODEL, "messages": MESSAGES}
TOKEN_COUNT = compute_fake_count(**REQUEST)
CONVERSE = {"converse": {"messages": [{"role": "user", "content": [{"text": "Hello there"}]}]}}
SYNC, ASYNC = AnthropicRoute("Anthropic"), AnthropicRoute("Anthropic", is_async=True)


def add_system_prompt(content):
    body = json.loads(content)
    if "input" in body:
        body["input"]["converse"]["system"] = [{"text": "Be brief."}]
    else:
        body["system"] = "Be brief."
    return json.dumps(body).encode()


def rebuild_request(request, edit, library=httpx2):
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    return library.Request(request.method, request.url, headers=headers, content=edit(request.read()))


def edit_in_place(request, edit):
    content = edit(request.read())
    request.stream, request.headers["content-length"] = httpx2.ByteStream(content), str(len(content))


def build_transport(edit, library=httpx2):
    class EditingTransport(library.HTTPTransport):
        def handle_request(self, request):
            return super().handle_request(rebuild_request(request, edit, library))

    return EditingTransport()


def count_with_http_client(**options):
    return SYNC.call(SYNC.build(http_client=httpx2.Client(**options)), messages=MESSAGES)


def count_with_subclass(edit, service):
    return count_with_http_client(transport=build_transport(edit))


def count_with_wrapper(edit, service):
    class Wrapper(httpx2.BaseTransport):
        def __init__(self):
            self.inner = httpx2.HTTPTransport()

        def handle_request(self, request):
            return self.inner.handle_request(rebuild_request(request, edit))

    return count_with_http_client(transport=Wrapper())


def count_with_event_hook(edit, service):
    return count_with_http_client(event_hooks={"request": [lambda request: edit_in_place(request, edit)]})


def count_with_auth(edit, service):
    return count_with_http_client(auth=lambda request: rebuild_request(request, edit))


def count_with_async_subclass(edit, service):
    class EditingTransport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            return await super().handle_async_request(rebuild_request(request, edit))

    return ASYNC.call(
        ASYNC.build(http_client=httpx2.AsyncClient(transport=EditingTransport())), messages=MESSAGES
    )


def count_with_aiohttp_hook(edit, service):
    async def hook(request):
        edit_in_place(request, edit)
        request._content = b"".join(request.stream)

    http_client = anthropic.DefaultAioHttpClient(event_hooks={"request": [hook]})
    return ASYNC.call(ASYNC.build(http_client=http_client), messages=MESSAGES)


def post_count(client, service):
    headers = {"x-api-key": service.account.api_key, "anthropic-version": "2023-06-01"}
    with client:
        reply = client.post(f"{service.url}/v1/messages/count_tokens", headers=headers, json=REQUEST)
    return reply.json()["input_tokens"]


def count_with_plain_httpx(edit, service):
    return post_count(httpx.Client(transport=build_transport(edit, httpx)), service)


def build_before_send(edit):
    def before_send(request, **_):
        request.body = edit(request.body)
        request.headers["Content-Length"] = str(len(request.body))

    return before_send


def count_with_boto_handler(event, handler):
    client = boto3.Session().client("bedrock-runtime")
    client.meta.events.register(event, handler)
    return client.count_tokens(modelId=f"anthropic.{MODEL}", input=CONVERSE)["inputTokens"]


def count_with_before_send(edit, service):
    return count_with_boto_handler("before-send", build_before_send(edit))


def count_with_before_sign(edit, service):
    def before_sign(request, **_):
        request.data = edit(request.data)

    return count_with_boto_handler("before-sign.bedrock-runtime.*", before_sign)


def count_with_async_before_send(edit, service):
    async def count():
        async with get_session().create_client("bedrock-runtime") as client:
            client.meta.events.register("before-send", build_before_send(edit))
            return await client.count_tokens(modelId=f"anthropic.{MODEL}", input=CONVERSE)

    return asyncio.run(count())["inputTokens"]


def count_with_grpc_interceptor(edit, service):
    class Interceptor(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            request.http_body.data = edit(request.http_body.data)
            return continuation(details, request)

    route = AiplatformRoute()
    client_type = route.module.PredictionServiceClient
    channel = grpc.intercept_channel(grpc.insecure_channel(service.grpc_address), Interceptor())
    with client_type(transport=client_type.get_transport_class("grpc")(channel=channel)) as client:
        return json.loads(client.raw_predict(**route.arguments(service, messages=MESSAGES)).data)[
            "input_tokens"
        ]


def count_with_async_grpc_interceptor(edit, service):
    class Interceptor(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, continuation, details, request):
            request.http_body.data = edit(request.http_body.data)
            return await continuation(details, request)

    async def count():
        route = AiplatformRoute()
        client_type = route.module.PredictionServiceAsyncClient
        channel = grpc.aio.insecure_channel(service.grpc_address, interceptors=[Interceptor()])
        async with client_type(
            transport=client_type.get_transport_class("grpc_asyncio")(channel=channel)
        ) as client:
            return await client.raw_predict(**route.arguments(service, messages=MESSAGES))

    return json.loads(asyncio.run(count()).data)["input_tokens"]


COUNT_FUNCTIONS = [
    count_with_subclass,
    count_with_wrapper,
    count_with_event_hook,
    count_with_auth,
    count_with_async_subclass,
    count_with_aiohttp_hook,
    count_with_plain_httpx,
    count_with_before_send,
    count_with_before_sign,
    count_with_async_before_send,
    count_with_grpc_interceptor,
    count_with_async_grpc_interceptor,
]
MESSAGE_PATTERN = r"modified after tokvcr computed its key \(body field 'system' was added\).*transport"


@pytest.mark.parametrize("count", COUNT_FUNCTIONS)
def test_modified_request_fails_recording_and_replay(count, harness, service, monkeypatch):
    with pytest.raises(RecordingError, match=MESSAGE_PATTERN), harness.recording():
        count(add_system_prompt, service)
    assert harness.read_fixtures() == []

    with harness.recording():
        assert count(bytes, service) == TOKEN_COUNT
    with harness.replaying():
        assert count(bytes, service) == TOKEN_COUNT
    with pytest.raises(RecordingError, match=MESSAGE_PATTERN), harness.replaying():
        count(add_system_prompt, service)
    assert len(service.counts) == 2


@parametrize_routes(ANTHROPIC_ROUTES)
def test_hook_that_only_adds_a_header_replays_on_every_client(route, harness):
    paths = []

    def hook(request):
        request.headers["x-tenant"] = "acme"
        paths.append(request.url.path)

    async def hook_async(request):
        hook(request)

    for run in (harness.recording, harness.replaying):
        client_type = httpx2.AsyncClient if route.is_async else httpx2.Client
        http_client = client_type(event_hooks={"request": [hook_async if route.is_async else hook]})
        with run():
            client = route.build(http_client=http_client, default_query={"tier": "a"})
            assert route.call(client, messages=MESSAGES, extra_headers={"anthropic-beta": "a"}) == TOKEN_COUNT

    assert len([path for path in paths if "count" in path]) == 2


@pytest.mark.parametrize(
    ("hook", "difference"),
    [
        (lambda request: request.headers.update({"anthropic-beta": "a"}), "beta 'a' was added"),
        (
            lambda request: setattr(request, "url", request.url.copy_add_param("tier", "a")),
            "query parameter 'tier' was added",
        ),
        (
            lambda request: edit_in_place(request, lambda body: body.replace(b"there", b"you")),
            "body field 'messages' was changed",
        ),
    ],
)
def test_error_names_the_difference(hook, difference, harness):
    with pytest.raises(RecordingError, match=difference), harness.recording():
        count_with_http_client(event_hooks={"request": [hook]})


def test_hook_that_needs_the_network_does_not_prevent_replay(harness, service):
    def fetch_token(request):
        requests.get(f"{service.url}/token")

    for run in (harness.recording, harness.replaying):
        with run():
            assert count_with_http_client(event_hooks={"request": [fetch_token]}) == TOKEN_COUNT


def test_requests_adapter_that_adds_a_beta_fails_recording(harness, service):
    class Adapter(requests.adapters.HTTPAdapter):
        def add_headers(self, request, **_):
            request.headers["anthropic-beta"] = "a"

    session = requests.Session()
    session.mount("http://", Adapter())
    with pytest.raises(RecordingError, match="beta 'a' was added"), harness.recording():
        post_count(session, service)


def test_tokens_count_verifies_the_given_client(harness):
    http_client = httpx2.Client(transport=build_transport(add_system_prompt))
    with pytest.raises(RecordingError, match=MESSAGE_PATTERN), harness.recording() as tokens:
        tokens.count(client=SYNC.build(http_client=http_client), **REQUEST)

    assert harness.read_fixtures() == []


def test_before_call_edit_is_keyed_and_not_applied_twice(harness, service):
    def append_system_block(params, **_):
        body = json.loads(params["body"])
        body["input"]["converse"].setdefault("system", []).append({"text": "Be brief."})
        params["body"] = json.dumps(body).encode()

    with harness.recording() as tokens:
        count_with_boto_handler("before-call", append_system_block)
        tokens.calls[0].on("claude-opus-4-6")

    assert [call.body["system"] for call in service.counts] == [[{"text": "Be brief."}]] * 2


def generate_with_subclass(edit, **options):
    client = SYNC.build(http_client=httpx2.Client(transport=build_transport(edit)), **options)
    client.messages.create(**REQUEST, max_tokens=9)


def generate_with_middleware(edit):
    generate_with_subclass(edit, middleware=[lambda request, call_next: call_next(request)])


def generate_with_async_auth_and_mock(edit):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json={}))
    http_client = httpx2.AsyncClient(transport=transport, auth=lambda request: rebuild_request(request, edit))
    asyncio.run(ASYNC.build(http_client=http_client).messages.create(**REQUEST, max_tokens=9))


def generate_with_before_send(edit):
    client = boto3.Session().client("bedrock-runtime")
    client.meta.events.register("before-send", build_before_send(edit))
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": MESSAGES})
    client.invoke_model(modelId=f"us.anthropic.{MODEL}", body=body)


@pytest.mark.parametrize(
    "generate",
    [
        generate_with_subclass,
        generate_with_middleware,
        generate_with_async_auth_and_mock,
        generate_with_before_send,
    ],
)
def test_modified_generation_request_fails_watch(generate, harness):
    with harness.recording() as tokens, tokens.watch() as sent:
        generate(bytes)
    assert sent == [TOKEN_COUNT]

    pattern = r"after tokens.watch\(\) counted it \(body field 'system' was added"
    with pytest.raises(RequestError, match=pattern), harness.recording() as tokens, tokens.watch():
        generate(add_system_prompt)


@parametrize_routes(ANTHROPIC_ROUTES)
def test_sdk_conversions_do_not_fail_watch(route, harness):
    with harness.recording() as tokens, tokens.watch() as sent:
        reply = route.build().beta.messages.create(
            model=f"us.{route.model}" if route.backend == "bedrock" else route.model,
            messages=MESSAGES,
            max_tokens=9,
            betas=["a"],
        )
        if route.is_async:
            asyncio.run(reply)

    assert sent == [TOKEN_COUNT]


def test_boto_handler_registered_after_replay_is_verified(harness):
    arguments = {"modelId": f"anthropic.{MODEL}", "input": CONVERSE}
    with harness.recording():
        client = boto3.Session().client("bedrock-runtime")
        expected = client.count_tokens(**arguments)["inputTokens"]
    with harness.replaying():
        assert client.count_tokens(**arguments)["inputTokens"] == expected

    client.meta.events.register("before-send", build_before_send(lambda content: b"{}"))
    with pytest.raises(RecordingError, match="cannot be replayed"), harness.replaying():
        client.count_tokens(**arguments)


def test_replayed_counts_share_no_state(harness):
    with harness.recording():
        client = anthropic.Anthropic()
        expected = client.messages.count_tokens(**REQUEST).to_dict()
    with harness.replaying():
        first = client.messages.count_tokens(**REQUEST)
        first.input_tokens, first.note = 0, "modified"
        assert client.messages.count_tokens(**REQUEST).to_dict() == expected
