import asyncio
import io
import json

import httpx
import httpx2
import pytest
import requests

import tokvcr
from tests.integration.suites import routes
from tests.integration.suites.routes import REQUEST, TOKENS
from tokvcr.errors import RecordingError

each_httpx = pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])
SDK_CLIENTS = {
    "direct": "Anthropic",
    "foundry": "AnthropicFoundry",
    "vertex": "AnthropicVertex",
    "bedrock": "AnthropicBedrock",
}


def plain(library, url, headers, body):
    return library.post(url, headers=headers, json=body).content


def streamed(library, url, headers, body):
    with library.stream("POST", url, headers=headers, content=iter([json.dumps(body).encode()])) as reply:
        return b"".join(reply.iter_raw())


def post_async(library, url, headers, body):
    async def post():
        async with library.AsyncClient() as client:
            return (await client.post(url, headers=headers, json=body)).content

    return asyncio.run(post())


def post_async_stream(library, url, headers, body):
    async def chunks():
        yield json.dumps(body).encode()

    async def post():
        client = library.AsyncClient()
        async with client, client.stream("POST", url, headers=headers, content=chunks()) as reply:
            return b"".join([chunk async for chunk in reply.aiter_raw()])

    return asyncio.run(post())


def post_file(library, url, headers, body):
    return library.post(url, headers=headers, data=io.BytesIO(json.dumps(body).encode())).content


def post_generator(library, url, headers, body):
    return library.post(url, headers=headers, data=iter([json.dumps(body).encode()]), stream=True).raw.read()


POST_FUNCTIONS = [
    *(
        (send_request, library)
        for library in (httpx, httpx2)
        for send_request in (plain, streamed, post_async, post_async_stream)
    ),
    *((send_request, requests) for send_request in (plain, post_file, post_generator)),
]


def parse_count(content):
    reply = json.loads(content)
    return reply.get("input_tokens") or reply["inputTokens"]


@pytest.mark.parametrize("backend", SDK_CLIENTS)
def test_http_client_replays_sdk_recording(harness, service, backend):
    with harness.recording():
        routes.count_with_anthropic(SDK_CLIENTS[backend])

    with harness.replaying() as tokens:
        replies = [
            send_request(library, *routes.wire(backend, service)) for send_request, library in POST_FUNCTIONS
        ]
        assert [(count, count.backend) for count in tokens.calls] == [(TOKENS, backend)] * len(POST_FUNCTIONS)

    field = "inputTokens" if backend == "bedrock" else "input_tokens"
    assert list(map(json.loads, replies)) == [{field: TOKENS}] * len(POST_FUNCTIONS)


@pytest.mark.parametrize("backend", SDK_CLIENTS)
def test_sdk_replays_http_client_recording(harness, service, backend):
    for number, (send_request, library) in enumerate(POST_FUNCTIONS):
        harness.directory = harness.directory.with_name(str(number))
        service.drift = number
        with harness.recording():
            assert parse_count(send_request(library, *routes.wire(backend, service))) == TOKENS + number
        with harness.replaying():
            assert routes.count_with_anthropic(SDK_CLIENTS[backend]) == TOKENS + number


@pytest.mark.parametrize(("send_request", "library"), POST_FUNCTIONS)
def test_miss_sends_no_request(harness, send_request, library):
    with pytest.raises(tokvcr.FixtureMiss, match="No fixture"), harness.replaying():
        send_request(library, *routes.direct())


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
def test_error_reaches_caller_and_is_not_stored(harness, service, library):
    url, headers, body = routes.direct()
    service.force(529)
    replies = []
    with pytest.raises(RecordingError, match="529"), harness.recording():
        replies.append(library.post(url, headers=headers, json=body))

    assert (replies[0].status_code, replies[0].json()["type"], harness.read_fixture_texts()) == (
        529,
        "error",
        [],
    )


@each_httpx
def test_hooks_run_once_and_their_edits_are_keyed(harness, service, library):
    seen = []

    def add_beta(request):
        request.headers["anthropic-beta"] = "a-beta"

    client = library.Client(event_hooks={"request": [add_beta], "response": [seen.append]})
    for mode in (harness.recording, harness.replaying):
        with mode():
            routes.count_with_http(client)

    assert [reply.status_code for reply in seen] == [200, 200]
    assert service.counts[0].betas == ["a-beta"]
    with pytest.raises(tokvcr.FixtureMiss, match="a-beta"), harness.replaying():
        routes.count_with_http(library)


def test_requests_hook_runs_once(harness):
    seen = []
    for mode in (harness.recording, harness.replaying):
        with mode():
            routes.count_with_http(requests, hooks={"response": lambda reply, **_: seen.append(reply.ok)})

    assert seen == [True, True]


@each_httpx
def test_caller_trace_extension_is_called(harness, library):
    events = []
    with harness.recording():
        routes.count_with_http(library.Client(), extensions={"trace": lambda event, _: events.append(event)})

    assert "http11.receive_response_headers.complete" in events


@each_httpx
def test_closed_client_raises(harness, library):
    with harness.recording(), library.Client() as client:
        routes.count_with_http(client)

    with harness.replaying(), pytest.raises(RuntimeError, match="closed"):
        routes.count_with_http(client)


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
def test_other_traffic_is_untouched(harness, service, library):
    url, headers, _ = routes.direct()
    with tokvcr.use(harness.directory) as tokens:
        statuses = [
            library.post(f"{service.url}/v1/messages", headers=headers, json={**REQUEST, "max_tokens": 9}),
            library.post(f"{service.url}/words/count_tokens", json=REQUEST),
            library.post(f"{service.url}/search?next=/v1/messages/count_tokens", json=REQUEST),
            library.get(url, headers=headers),
        ]
        assert tokens.calls == []

    assert [reply.status_code for reply in statuses] == [call.status for call in service.requests]
    assert statuses[0].json()["content"][0]["text"] == "OK."
    assert harness.read_fixture_texts() == []


@each_httpx
def test_in_process_gateway_replays_upstream_count(harness, library):
    def wsgi_gateway(environ, start_response):
        start_response("200 OK", [])
        return [json.dumps({"input_tokens": routes.count_with_anthropic() + 1000}).encode()]

    async def asgi_gateway(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": wsgi_gateway({}, lambda *_: None)[0]})

    url, _, body = routes.direct()
    for mode in (harness.recording, harness.replaying):
        with mode() as tokens:
            over_wsgi = library.Client(transport=library.WSGITransport(wsgi_gateway)).post(url, json=body)
            client = library.AsyncClient(transport=library.ASGITransport(asgi_gateway))
            over_asgi = asyncio.run(client.post(url, json=body))
            assert tokens.calls == [TOKENS, TOKENS]
        assert over_wsgi.json() == over_asgi.json() == {"input_tokens": TOKENS + 1000}
