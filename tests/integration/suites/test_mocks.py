"""A mock takes precedence and is never recorded. A real connection behind a wrapper is intercepted."""

import io
import json
from contextlib import contextmanager
from unittest import mock

import aiohttp
import anthropic
import boto3
import botocore.awsrequest
import botocore.httpsession
import httpx
import httpx2
import moto
import pytest
import requests
import respx
import urllib3
from aiobotocore.config import AioConfig
from aiobotocore.httpxsession import HttpxSession
from botocore.config import Config
from botocore.stub import Stubber

import tokvcr
from tests.integration.suites import routes
from tests.integration.suites.routes import REQUEST, TOKENS
from tests.support.fake_server.exchange import Reply
from tests.support.fake_server.http_server import HttpServer
from tokvcr.errors import RecordingError

MOCKED = 777
CONTENT = json.dumps({"input_tokens": MOCKED, "inputTokens": MOCKED}).encode()


def answer(request, library=httpx2):
    return library.Response(200, json={"input_tokens": MOCKED}, request=request)


def respond_as_method(self, request, **_):
    return answer(request)


def build_urllib3_response():
    return urllib3.HTTPResponse(io.BytesIO(CONTENT), status=200, preload_content=False)


def build_requests_response():
    reply = requests.Response()
    reply.status_code, reply.raw = 200, build_urllib3_response()
    return reply


def build_aws_response():
    return botocore.awsrequest.AWSResponse("", 200, {}, build_urllib3_response())


def count_with_transport(transport):
    return routes.count_with_anthropic(http_client=httpx2.Client(transport=transport))


def count_with_patch(target, count, *new, **behavior):
    def counting():
        with mock.patch(target, *new, **behavior):
            return count()

    return counting


def count_with_stubber():
    client = routes.create_boto_client()
    with Stubber(client) as stubber:
        stubber.add_response("count_tokens", {"inputTokens": MOCKED})
        return routes.count_with_boto(client)


def count_with_requests():
    return routes.count_with_http(requests)


def count_with_custom_adapter():
    class Canned(requests.adapters.HTTPAdapter):
        def send(self, request, **_):
            return build_requests_response()

    session = requests.Session()
    session.mount("http://", Canned())
    return routes.count_with_http(session)


class CannedTransport(httpx2.BaseTransport):
    def handle_request(self, request):
        return answer(request)


class RetryTransport(httpx2.BaseTransport):
    """Returns a new response, with no reference to the connection."""

    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        reply = self.inner.handle_request(request)
        if reply.status_code >= 500:
            reply.close()
            reply = self.inner.handle_request(request)
        return httpx2.Response(reply.status_code, content=reply.read())


class BalancingTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Has no transport attribute, so it is indistinguishable from a mock."""

    def __init__(self, *inner):
        self.handle_request = lambda request: inner[0].handle_request(request)
        self.handle_async_request = lambda request: inner[0].handle_async_request(request)


sdk, boto = routes.count_with_anthropic, routes.count_with_boto
SDK_REPLY = anthropic.types.MessageTokensCount(input_tokens=MOCKED)
MOCKS = {
    "Stubber": count_with_stubber,
    "MockTransport": lambda: count_with_transport(httpx2.MockTransport(answer)),
    "async MockTransport": lambda: sdk(
        "AsyncAnthropic", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    ),
    "mounted MockTransport": lambda: sdk(
        http_client=httpx2.Client(mounts={"all://127.0.0.1": httpx2.MockTransport(answer)})
    ),
    "wrapped MockTransport": lambda: count_with_transport(RetryTransport(httpx2.MockTransport(answer))),
    "own transport": lambda: count_with_transport(CannedTransport()),
    "plain MockTransport": lambda: routes.count_with_http(
        httpx.Client(transport=httpx.MockTransport(lambda request: answer(request, httpx)))
    ),
    "own adapter": count_with_custom_adapter,
    "count_tokens": count_with_patch(
        "anthropic.resources.Messages.count_tokens", sdk, return_value=SDK_REPLY
    ),
    "post": count_with_patch("anthropic.Anthropic.post", sdk, return_value=SDK_REPLY),
    "request": count_with_patch("anthropic._base_client.SyncAPIClient.request", sdk, return_value=SDK_REPLY),
    "send": count_with_patch("httpx2.Client.send", sdk, side_effect=lambda request, **_: answer(request)),
    "send, autospec": count_with_patch(
        "httpx2.Client.send", sdk, autospec=True, side_effect=respond_as_method
    ),
    "send, a function": count_with_patch("httpx2.Client.send", sdk, respond_as_method),
    "async send": count_with_patch(
        "httpx2.AsyncClient.send", lambda: sdk("AsyncAnthropic"), side_effect=lambda sent, **_: answer(sent)
    ),
    "handle_request": count_with_patch("httpx2.HTTPTransport.handle_request", sdk, side_effect=answer),
    "handle_request, a function": count_with_patch(
        "httpx2.HTTPTransport.handle_request", sdk, respond_as_method
    ),
    "_make_api_call": count_with_patch(
        "botocore.client.BaseClient._make_api_call", boto, return_value={"inputTokens": MOCKED}
    ),
    "make_request": count_with_patch(
        "botocore.endpoint.Endpoint.make_request",
        boto,
        return_value=(build_aws_response(), {"inputTokens": MOCKED}),
    ),
    "URLLib3Session.send": count_with_patch(
        "botocore.httpsession.URLLib3Session.send", boto, side_effect=lambda _: build_aws_response()
    ),
    "Session.send": count_with_patch(
        "requests.Session.send", count_with_requests, side_effect=lambda *_, **__: build_requests_response()
    ),
    "HTTPAdapter.send": count_with_patch(
        "requests.adapters.HTTPAdapter.send", count_with_requests, lambda *_, **__: build_requests_response()
    ),
}


@pytest.mark.parametrize("count", MOCKS.values(), ids=MOCKS)
def test_mock_takes_precedence_and_is_not_recorded(harness, service, count):
    with harness.recording() as tokens:
        assert (count(), tokens.calls, harness.read_fixture_texts(), service.counts) == (MOCKED, [], [], [])
        assert sdk() == boto() == TOKENS

    with harness.replaying():
        assert count() == MOCKED


def count_with_respx():
    with respx.mock:
        respx.post(routes.direct()[0]).respond(json={"input_tokens": MOCKED})
        return routes.count_with_http(httpx)


def before_send():
    client = routes.create_boto_client()
    client.meta.events.register("before-send", lambda **_: build_aws_response())
    return boto(client)


def count_with_aiohttp_mock():
    async def chunks(_):
        yield CONTENT

    reply = mock.MagicMock(status=200, reason="OK", raw_headers=[(b"content-type", b"application/json")])
    reply.content.iter_chunked = chunks
    reply.__aenter__.return_value = reply
    with mock.patch.object(aiohttp.ClientSession, "_request", mock.AsyncMock(return_value=reply)):
        return routes.count_with_aiohttp()


URLOPEN = "urllib3.connectionpool.HTTPConnectionPool.urlopen"
DEEP_MOCKS = {
    "respx": count_with_respx,
    "before-send": before_send,
    "aiohttp": count_with_aiohttp_mock,
    "urlopen under boto3": count_with_patch(URLOPEN, boto, side_effect=lambda **_: build_urllib3_response()),
    "urlopen under requests": count_with_patch(
        URLOPEN, count_with_requests, side_effect=lambda **_: build_urllib3_response()
    ),
}


@pytest.mark.parametrize("count", DEEP_MOCKS.values(), ids=DEEP_MOCKS)
def test_mock_below_transport_fails_recording(harness, count):
    with pytest.raises(RecordingError, match=r"a mock answered.*enabled=False"), harness.recording():
        count()

    assert harness.read_fixture_texts() == []


def test_miss_under_respx_names_marker(project):
    project.write(
        "test_it.py",
        f"""
        import httpx, pytest, respx

        URL = "https://api.anthropic.com/v1/messages/count_tokens"

        @respx.mock
        def test_unmarked():
            respx.post(URL).respond(json={{"input_tokens": 5}})
            assert httpx.post(URL, json={REQUEST}).json() == {{"input_tokens": 5}}

        @pytest.mark.tokvcr(enabled=False)
        def test_marked():
            test_unmarked()
        """,
    )
    result = project.replay()

    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*respx*@pytest.mark.tokvcr(enabled=False)", "FAILED*test_unmarked*"])


def count_with_spy(owner, name, count):
    def counting():
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)):
            return count()

    return counting


def count_with_wrapped_adapter():
    class Wrapper(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            return requests.adapters.HTTPAdapter().send(request, **options)

    session = requests.Session()
    session.mount("http://", Wrapper())
    return routes.count_with_http(session)


def count_with_respx_pass_through():
    with respx.mock:
        respx.route().pass_through()
        return routes.count_with_http(httpx)


REAL = {
    "aiohttp": routes.count_with_aiohttp,
    "aiobotocore": routes.count_with_aiobotocore,
    "retrying wrapper": lambda: count_with_transport(RetryTransport(httpx2.HTTPTransport())),
    "plain retrying wrapper": lambda: routes.count_with_http(
        httpx2.Client(transport=RetryTransport(httpx2.HTTPTransport()))
    ),
    "opaque wrapper": lambda: count_with_transport(BalancingTransport(httpx2.HTTPTransport())),
    "async opaque wrapper": lambda: sdk(
        "AsyncAnthropic",
        http_client=httpx2.AsyncClient(transport=BalancingTransport(httpx2.AsyncHTTPTransport())),
    ),
    "wrapped adapter": count_with_wrapped_adapter,
    "respx pass-through": count_with_respx_pass_through,
    "spy on send": count_with_spy(httpx2.Client, "send", sdk),
    "spy on handle_request": count_with_spy(httpx2.HTTPTransport, "handle_request", sdk),
    "spy on botocore": count_with_spy(botocore.httpsession.URLLib3Session, "send", boto),
    "spy on requests": count_with_spy(requests.adapters.HTTPAdapter, "send", count_with_requests),
}


@pytest.mark.parametrize("count", REAL.values(), ids=REAL)
def test_real_connection_misses_records_and_replays(harness, service, count):
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying():
        count()
    with harness.recording():
        assert count() == TOKENS
    with harness.replaying():
        assert count() == TOKENS

    assert len(service.counts) == len(harness.read_fixture_texts()) == 1


def test_wrapper_may_retry_while_recording(harness, service):
    service.force(529)
    with harness.recording():
        assert count_with_transport(RetryTransport(httpx2.HTTPTransport())) == TOKENS

    assert [call.status for call in service.counts] == [529, 200]


def test_opaque_wrapper_is_intercepted_on_open_connection(harness, service):
    client = httpx2.Client(transport=BalancingTransport(httpx2.HTTPTransport()))
    client.get(service.url)
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying():
        routes.count_with_http(client)

    assert client.get(service.url).status_code == 404


@contextmanager
def proxy():
    """Responds for any target address, like a forward proxy."""
    server = HttpServer(lambda request: Reply(200, CONTENT))
    yield f"http://{server.address}"
    server.stop()


@pytest.mark.parametrize(
    "count",
    [
        lambda url: sdk(http_client=httpx2.Client(proxy=url)),
        lambda url: routes.count_with_http(httpx, proxy=url),
        lambda url: routes.count_with_http(requests, proxies={"http": url}),
        lambda url: boto(routes.create_boto_client(config=Config(proxies={"http": url}))),
        lambda url: routes.count_with_aiobotocore(AioConfig(proxies={"http": url})),
        lambda url: routes.count_with_aiobotocore(
            AioConfig(proxies={"http": url}, http_session_cls=HttpxSession)
        ),
    ],
    ids=["anthropic", "httpx", "requests", "boto3", "aiobotocore", "aiobotocore over httpx"],
)
def test_response_through_proxy_is_recorded(harness, count):
    with proxy() as url, harness.recording():
        assert count(url) == MOCKED
    with harness.replaying():
        assert count(url) == MOCKED


def test_only_counts_bypass_moto(harness, service):
    for mode in (harness.recording, harness.replaying):
        with mode() as tokens, moto.mock_aws(config={"core": {"mock_credentials": False}}):
            s3 = boto3.client("s3")
            s3.create_bucket(Bucket="prompts")
            assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["prompts"]
            assert boto() == tokens.count(**REQUEST) == TOKENS

    assert [call.kind for call in service.requests] == ["count", "count"]


def test_tokens_count_ignores_moto_credentials(harness):
    with harness.recording() as tokens, moto.mock_aws():
        assert tokens.count(model=routes.BEDROCK_MODEL, messages=routes.MESSAGES, backend="bedrock") == TOKENS
    with harness.replaying(), moto.mock_aws():
        assert boto() == TOKENS


def test_frozen_clock_does_not_affect_recording(project, service):
    # In a process of its own: freezegun reads every attribute of every module, and some load on demand.
    project.preloads_tokvcr = False
    project.write(
        "test_it.py",
        f"""
        import asyncio, datetime, os
        import anthropic, freezegun, pytest, time_machine

        CLOCKS = dict(frozen=freezegun.freeze_time, machine=lambda day: time_machine.travel(day, tick=False))

        @pytest.mark.parametrize("clock", CLOCKS)
        def test_it(tokens, clock):
            with CLOCKS[clock](os.environ["DAY"]):
                request = dict({REQUEST}, system=f"By {{clock}}, today is {{datetime.date.today()}}.")
                awaited = asyncio.run(anthropic.AsyncAnthropic().messages.count_tokens(**request))
                for backend in ("vertex", "bedrock"):
                    model = "anthropic." * (backend == "bedrock") + request["model"]
                    count = tokens.count(**request | dict(model=model), backend=backend)
                    assert count == awaited.input_tokens
        """,
    )
    project.record(env={"DAY": "2001-02-03"}).assert_outcomes(passed=2)
    project.replay(env={"DAY": "2040-11-12"}).assert_outcomes(passed=2)

    assert (len(project.read_fixtures()), len(service.counts)) == (6, 12)
