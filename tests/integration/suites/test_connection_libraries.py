"""Counts sent with urllib, http.client, urllib3 and aiohttp."""

import asyncio
import http.client
import io
import json
import urllib.error
import urllib.request
import uuid
from contextlib import closing
from unittest import mock
from urllib.parse import urlsplit

import aiohttp
import cassetter
import httpx
import pytest
import requests
import urllib3
import vcr

import tokvcr
from tests.integration.suites import routes
from tests.integration.suites.routes import REQUEST, TOKENS
from tokvcr.errors import RecordingError


def post_urllib(url, headers, body, wrap=bytes):
    request = urllib.request.Request(url, wrap(json.dumps(body).encode()), headers)
    try:
        response = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def post_urllib_file(url, headers, body):
    return post_urllib(url, headers, body, io.BytesIO)


def post_http_client(url, headers, body):
    host = urlsplit(url).netloc
    with closing(http.client.HTTPConnection(host)) as connection:
        connection.request("POST", url.partition(host)[2], json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def post_urllib3(url, headers, body):
    with urllib3.PoolManager(headers=headers) as manager:
        response = manager.request("POST", url, json=body)
        return response.status, response.json()


def post_urllib3_stream(url, headers, body):
    chunks = iter([json.dumps(body).encode()])
    response = urllib3.request("POST", url, body=chunks, headers=headers, preload_content=False)
    return response.status, json.loads(b"".join(response.stream()))


def post_aiohttp(url, headers, body, is_streamed=False):
    async def generate_chunks():
        yield json.dumps(body).encode()

    async def post():
        options = {"data": generate_chunks()} if is_streamed else {"json": body}
        async with (
            aiohttp.ClientSession(headers=headers) as session,
            session.post(url, **options) as response,
        ):
            return response.status, await response.json()

    return asyncio.run(post())


def post_aiohttp_stream(url, headers, body):
    return post_aiohttp(url, headers, body, is_streamed=True)


def post_httpx(url, headers, body):
    response = httpx.post(url, headers=headers, json=body)
    return response.status_code, response.json()


def post_requests(url, headers, body):
    response = requests.post(url, headers=headers, json=body)
    return response.status_code, response.json()


POST_FUNCTIONS = [
    post_urllib,
    post_urllib_file,
    post_http_client,
    post_urllib3,
    post_urllib3_stream,
    post_aiohttp,
    post_aiohttp_stream,
]
each_library = pytest.mark.parametrize("post", POST_FUNCTIONS)
SUCCESS = (200, {"input_tokens": TOKENS})


@each_library
@pytest.mark.parametrize("backend", ["direct", "foundry", "vertex", "bedrock"])
def test_count_misses_records_and_replays(post, backend, harness, service):
    request = routes.wire(backend, service)
    expected = (200, {"inputTokens": TOKENS}) if backend == "bedrock" else SUCCESS
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying():
        post(*request)
    for mode in (harness.recording, harness.replaying):
        with mode() as tokens:
            assert post(*request) == post_httpx(*request) == expected
            assert [count.backend for count in tokens.calls] == [backend] * 2

    assert len(service.counts) == len(harness.read_fixture_texts()) == 1


@pytest.mark.parametrize("post", [*POST_FUNCTIONS, post_httpx, post_requests])
def test_query_is_keyed_and_normalized_request_is_sent(post, harness, service):
    url, headers, _ = routes.direct()
    body = {**REQUEST, "system": f"Order {uuid.uuid4()}"}
    with harness.recording() as tokens:
        expected = post(f"{url}?tier=a&beta=true", {**headers, "x-tenant": "acme"}, body)
        tokens.calls[0].on("claude-opus-4-6")
    with harness.replaying():
        assert post(f"{url}?tier=a", headers, body) == expected
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying():
        post(f"{url}?tier=b", headers, body)

    assert [call.body["system"] == body["system"] for call in service.counts] == [True, False] * 2
    assert {call.headers["x-tenant"] for call in service.counts} == {"acme"}


@each_library
def test_transient_error_reaches_the_caller_and_is_not_stored(post, harness, service):
    service.force(529)
    responses = []
    with pytest.raises(RecordingError, match="529"), harness.recording():
        responses.append(post(*routes.direct()))

    assert (responses[0][0], responses[0][1]["type"], harness.read_fixture_texts()) == (529, "error", [])


@each_library
def test_other_requests_are_not_intercepted(post, harness, service):
    _, headers, _ = routes.direct()
    with tokvcr.use(harness.directory) as tokens:
        _, message = post(f"{service.url}/v1/messages", headers, {**REQUEST, "max_tokens": 9})
        status, _ = post(f"{service.url}/words/count_tokens", headers, REQUEST)
        assert tokens.calls == []

    assert (message["content"][0]["text"], status, len(service.requests)) == ("OK.", 404, 2)


@pytest.mark.parametrize("post", [post_urllib, post_urllib3, post_aiohttp])
@pytest.mark.parametrize("recorder", ["vcrpy", "cassetter"])
def test_count_bypasses_a_read_only_cassette(post, recorder, harness, tmp_path):
    path = str(tmp_path / "cassette.yaml")
    for mode in (harness.recording, harness.replaying):
        if recorder == "vcrpy":
            cassette = vcr.use_cassette(path, record_mode="none")
        else:
            cassette = cassetter.use_cassette(path, record_mode="none", intercept=["urllib3", "aiohttp"])
        with mode(), cassette:
            assert post(*routes.direct()) == SUCCESS


def test_mock_inside_urllib3_is_not_recorded(harness):
    response = urllib3.HTTPResponse(io.BytesIO(b'{"input_tokens": 5}'), status=200)
    patch = mock.patch.object(urllib3.HTTPConnectionPool, "_make_request", return_value=response)
    with pytest.raises(RecordingError, match="a mock answered"), harness.recording(), patch:
        post_urllib3(*routes.direct())

    assert harness.read_fixture_texts() == []


def test_https_count_replays_without_a_connection(harness):
    _, headers, _ = routes.direct()
    with harness.recording():
        post_urllib(*routes.direct())
    with harness.replaying():
        for post in (post_urllib, post_urllib3, post_aiohttp):
            assert post(routes.direct()[0].replace("http:", "https:"), headers, REQUEST) == SUCCESS
