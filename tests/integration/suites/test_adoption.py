"""OpenAI and Gemini over plain HTTP, and their mocks and cassettes before and after adoption."""

import asyncio
import json
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp
import cassetter
import httpx
import httpx2
import openai
import pytest
import requests
import responses
import respx
import urllib3
import vcr
from google import genai

import tokvcr
from tests.support.builders import MODEL
from tests.support.cli import build_call, write_cassette
from tests.support.fake_server import compute_fake_count
from tokvcr import state
from tokvcr.errors import RecordingError

MOCK_TOKENS = 7777
MESSAGES = [{"role": "user", "content": "Hello"}]
CONTENTS = [{"role": "user", "parts": [{"text": "Hello"}]}]
LIBRARIES = ["httpx", "httpx2", "requests", "urllib3", "urllib", "aiohttp"]
RESPONSES_URL = "https://api.openai.com/v1/responses"
SERVER_SCRIPT = """
import http.server, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(sys.argv[1].encode())

server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port)
server.serve_forever()
"""


class Endpoint(NamedTuple):
    backend: str
    origin: str
    path: str
    body: dict
    token_field: str
    arguments: dict

    @property
    def url(self):
        return self.origin + self.path


OPENAI_REQUEST = {"model": "gpt-5", "input": "Hello"}
OPENAI = Endpoint(
    "openai",
    "https://api.openai.com",
    "/v1/responses/input_tokens",
    OPENAI_REQUEST,
    "input_tokens",
    OPENAI_REQUEST,
)
GEMINI = Endpoint(
    "gemini",
    "https://generativelanguage.googleapis.com",
    "/v1beta/models/gemini-2.5-flash:countTokens",
    {"contents": CONTENTS},
    "totalTokens",
    {"model": "gemini-2.5-flash", "contents": CONTENTS},
)


@pytest.fixture(params=[OPENAI, GEMINI], ids=lambda endpoint: endpoint.backend)
def endpoint(request):
    return request.param


@pytest.fixture(params=["replaying", "recording"])
def open_session(request, harness):
    return getattr(harness, request.param)


def post_json(library, url, body, headers=None):
    headers, content = {"content-type": "application/json", **(headers or {})}, json.dumps(body).encode()

    async def post_with_aiohttp():
        # vcrpy keeps the case of the method.
        async with (
            aiohttp.ClientSession() as session,
            session.request("post", url, json=body, headers=headers) as reply,
        ):
            return json.loads(await reply.read())

    match library:
        case "aiohttp":
            return asyncio.run(post_with_aiohttp())
        case "urllib":
            with urllib.request.urlopen(urllib.request.Request(url, content, headers)) as reply:
                return json.load(reply)
        case "urllib3":
            with urllib3.PoolManager() as pool:
                return pool.request("POST", url, body=content, headers=headers).json()
    module = {"httpx": httpx, "httpx2": httpx2, "requests": requests}[library]
    return module.post(url, json=body, headers=headers).json()


def count_tokens(library, endpoint, headers=None):
    if library == "async-sdk":
        return asyncio.run(count_with_async_sdk(endpoint))
    if library != "sdk":
        return post_json(library, endpoint.url, endpoint.body, headers)[endpoint.token_field]
    if endpoint.backend == "openai":
        with openai.OpenAI(api_key="dummy", base_url=f"{endpoint.origin}/v1", max_retries=0) as client:
            return client.responses.input_tokens.count(**endpoint.arguments).input_tokens
    with genai.Client(api_key="dummy", http_options={"base_url": endpoint.origin}) as client:
        return client.models.count_tokens(**endpoint.arguments).total_tokens


async def count_with_async_sdk(endpoint):
    if endpoint.backend == "openai":
        async with openai.AsyncOpenAI(api_key="dummy", base_url=f"{endpoint.origin}/v1") as client:
            return (await client.responses.input_tokens.count(**endpoint.arguments)).input_tokens
    async with genai.Client(api_key="dummy", http_options={"base_url": endpoint.origin}).aio as client:
        return (await client.models.count_tokens(**endpoint.arguments)).total_tokens


def build_key_headers(service):
    variables = service.env()
    return {
        "authorization": f"Bearer {variables['OPENAI_API_KEY']}",
        "x-goog-api-key": variables["GEMINI_API_KEY"],
    }


def adopt_provider(harness, endpoint):
    with harness.recording() as tokens:
        arguments = json.loads(json.dumps(endpoint.arguments).replace("Hello", "Another prompt"))
        tokens.count(backend=endpoint.backend, **arguments)


def assert_skipped(harness, tokens, backend):
    assert (tokens.calls, harness.read_fixtures()) == ([], [])
    (note,) = state.get_current_session().results.report.notes
    assert note.startswith(f"Calls to {backend} were not counted")


@contextmanager
def use_edited_cassette(recorder, endpoint, directory, *, has_body=True):
    """The cassette's request has the endpoint's URL and another body."""
    body = json.loads(json.dumps(endpoint.body).replace("Hello", "Goodbye"))
    call = build_call(url=endpoint.url, headers={}, reply={endpoint.token_field: MOCK_TOKENS})
    call["request"]["body"] = json.dumps(body) if has_body else None
    call["response"]["headers"] = {"content-type": ["application/json"]}
    path = write_cassette(call, name=directory / "cassette.yaml")
    options = {"intercept": ["httpx", "httpx2", "urllib3", "aiohttp"]}
    if recorder is vcr:
        options = {"match_on": ["uri"]}
    with recorder.use_cassette(str(path), record_mode="none", **options):
        yield


def generate(url, body):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))
    assert httpx2.Client(transport=transport).post(url, json=body).status_code == 200


def generate_with_claude():
    generate("https://api.anthropic.com/v1/messages", {"model": MODEL, "messages": MESSAGES})


@pytest.mark.parametrize("library", LIBRARIES)
def test_plain_http_shares_a_fixture_with_the_sdk(library, endpoint, harness, service):
    expected = compute_fake_count(**endpoint.arguments)
    with harness.recording():
        local_endpoint = endpoint._replace(origin=service.url)
        assert count_tokens(library, local_endpoint, build_key_headers(service)) == expected
    with harness.replaying() as tokens:
        assert count_tokens(library, endpoint) == count_tokens("sdk", endpoint) == expected
        assert tokens.calls == [expected, expected]
    assert len(harness.read_fixtures()) == 1


@pytest.mark.parametrize("library", [*LIBRARIES, "sdk"])
def test_count_that_would_reach_the_network_is_a_miss(library, endpoint, harness):
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying():
        count_tokens(library, endpoint)


@pytest.mark.parametrize(
    ("recorder", "library"),
    [
        *((vcr, library) for library in ("sdk", "async-sdk", *LIBRARIES)),
        *(
            (cassetter, library)
            for library in ("sdk", "async-sdk", "httpx", "requests", "urllib3", "aiohttp")
        ),
    ],
)
def test_cassette_answers_before_adoption(recorder, library, endpoint, harness, open_session, tmp_path):
    with open_session() as tokens, use_edited_cassette(recorder, endpoint, tmp_path):
        assert count_tokens(library, endpoint) == MOCK_TOKENS
        assert_skipped(harness, tokens, endpoint.backend)


@pytest.mark.parametrize("recorder", [vcr, cassetter])
def test_cassette_without_a_request_body_answers(recorder, endpoint, open_session, tmp_path):
    with open_session(), use_edited_cassette(recorder, endpoint, tmp_path, has_body=False):
        assert count_tokens("sdk", endpoint) == MOCK_TOKENS


@pytest.mark.parametrize("library", ["sdk", "requests", "aiohttp"])
def test_edited_request_is_a_miss_after_adoption(library, endpoint, harness, tmp_path):
    adopt_provider(harness, endpoint)
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying(), use_edited_cassette(vcr, endpoint, tmp_path):
        count_tokens(library, endpoint)


def test_backend_setting_adopts_the_provider(endpoint, harness, tmp_path, monkeypatch):
    harness.project.write_settings(backend=endpoint.backend)
    monkeypatch.chdir(harness.project.path)
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying(), use_edited_cassette(vcr, endpoint, tmp_path):
        count_tokens("httpx", endpoint)


def test_respx_and_responses_answer_before_adoption(endpoint, harness, open_session):
    reply = {endpoint.token_field: MOCK_TOKENS}
    with open_session() as tokens, respx.mock() as router:
        route = router.post(endpoint.url).respond(json=reply)
        assert (count_tokens("httpx", endpoint), route.call_count) == (MOCK_TOKENS, 1)
        route.mock(side_effect=httpx.ConnectError)
        with pytest.raises(httpx.ConnectError):
            count_tokens("httpx", endpoint)
        assert_skipped(harness, tokens, endpoint.backend)
    with open_session(), responses.RequestsMock() as router:
        router.post(endpoint.url, json=reply)
        assert count_tokens("requests", endpoint) == MOCK_TOKENS


@pytest.mark.parametrize("library", LIBRARIES)
def test_server_of_the_test_answers_before_adoption(library, endpoint, harness, service):
    # Without the variables, nothing marks the fake server as the service.
    with harness.recording(env=dict.fromkeys(service.env())) as tokens:
        count = count_tokens(library, endpoint._replace(origin=service.url), build_key_headers(service))
        assert count == compute_fake_count(**endpoint.arguments)
        assert_skipped(harness, tokens, endpoint.backend)


def test_server_in_a_child_process_answers_before_adoption(endpoint, harness):
    command = [sys.executable, "-Suc", SERVER_SCRIPT, json.dumps({endpoint.token_field: MOCK_TOKENS})]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            local_endpoint = endpoint._replace(origin=f"http://127.0.0.1:{int(server.stdout.readline())}")
            with harness.recording() as tokens:
                counts = [count_tokens(library, local_endpoint) for library in ("sdk", "async-sdk")]
                assert counts == [MOCK_TOKENS] * 2
                assert_skipped(harness, tokens, endpoint.backend)
        finally:
            server.kill()


def test_sdk_error_from_a_server_of_the_test_is_raised(harness, service):
    with harness.recording(env=dict.fromkeys(service.env())) as tokens:
        with pytest.raises(openai.AuthenticationError):
            count_tokens("sdk", OPENAI._replace(origin=service.url))
        assert_skipped(harness, tokens, "openai")


def test_watch_skips_other_providers_before_adoption(harness):
    for session in harness.record_then_replay():
        with session as tokens, tokens.watch() as sent:
            generate(RESPONSES_URL, OPENAI_REQUEST | {"previous_response_id": "resp_1"})
            generate(RESPONSES_URL, [])
            generate_with_claude()
        assert sent == [compute_fake_count(model=MODEL, messages=MESSAGES)]
    assert [fixture["backend"] for fixture in harness.read_fixtures()] == ["direct"]


def test_watch_of_one_provider_adopts_it(endpoint, harness):
    url = endpoint.url.removesuffix("/input_tokens").replace(":countTokens", ":generateContent")
    expected = compute_fake_count(**endpoint.arguments)
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying() as tokens, tokens.watch():
        generate(url, endpoint.body)
    with harness.recording() as tokens, tokens.watch() as sent:
        generate(url, endpoint.body)
        assert sent.total == expected
        generate(url, endpoint.body)
        assert sent == [expected, expected]
    with harness.recording() as tokens, tokens.watch() as sent:
        generate(url, endpoint.body)
        generate_with_claude()
    assert sent == [expected, compute_fake_count(model=MODEL, messages=MESSAGES)]


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://api.groq.com/openai/v1/chat/completions", {"model": "llama-4", "messages": MESSAGES}),
        ("http://localhost:11434/v1/chat/completions", {"model": "gpt-oss:20b", "messages": MESSAGES}),
        ("https://surveys.example/v1/responses", {"answer": 3}),
    ],
)
def test_watch_ignores_other_vendors_after_adoption(url, body, harness, service):
    adopt_provider(harness, OPENAI)
    with harness.recording() as tokens, tokens.watch() as sent:
        generate(url, body)
        generate_with_claude()
    assert (len(sent), [call.backend for call in service.counts]) == (1, ["openai", "direct"])


def test_request_for_a_third_party_host_is_not_sent(harness, service):
    with (
        pytest.raises(RecordingError, match=r"host='llm\.vendor\.ai'"),
        harness.recording(env={"ANTHROPIC_BASE_URL": "https://llm.vendor.ai"}) as tokens,
        tokens.watch(),
    ):
        generate("https://llm.vendor.ai/v1/responses", OPENAI_REQUEST)
    assert service.requests == []
