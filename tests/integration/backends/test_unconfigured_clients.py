"""Clients built with no arguments: they replay counts, and any other call behaves as without tokvcr."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anthropic
import boto3
import pytest
from aiobotocore.session import get_session
from botocore.exceptions import NoCredentialsError, NoRegionError
from botocore.stub import Stubber
from google.api.httpbody_pb2 import HttpBody
from google.auth.exceptions import DefaultCredentialsError

from tests.integration.backends.routes import (
    ANTHROPIC_ROUTES,
    AWS_MODEL,
    BOTO_ROUTES,
    MODEL,
    ROUTES,
    AiplatformRoute,
    build_messages,
    parametrize_routes,
)
from tests.support.fake_server import compute_fake_count
from tests.support.fake_server.exchange import Reply
from tests.support.fake_server.http_server import HttpServer
from tests.support.isolation import clear_active_sessions
from tokvcr import TokvcrError

HELLO = build_messages("Hello there")
TOKENS = compute_fake_count(model=MODEL, messages=HELLO)
CONVERSE = {"modelId": AWS_MODEL, "messages": [{"role": "user", "content": [{"text": "Hello there"}]}]}
COUNT = {"modelId": AWS_MODEL, "input": {"converse": {"messages": CONVERSE["messages"]}}}
# The other two clients require no settings.
CLIENTS_REQUIRING_SETTINGS = [
    route for route in ANTHROPIC_ROUTES if route.name not in ("Anthropic", "AnthropicGoogleCloud")
]


def generate(route, client):
    reply = client.messages.create(model=route.model, messages=HELLO, max_tokens=9)
    return (asyncio.run(reply) if route.is_async else reply).content[0].text


@parametrize_routes(ANTHROPIC_ROUTES)
def test_client_copy_replays(route, harness, service):
    with harness.recording():
        route.count(service, messages=HELLO)
    with harness.replaying():
        assert route.call(route.build().with_options(timeout=5).copy(), messages=HELLO) == TOKENS


@parametrize_routes(CLIENTS_REQUIRING_SETTINGS)
def test_other_call_raises_constructor_error(route, harness):
    with harness.replaying():
        client = route.build().with_options(timeout=5)
    with pytest.MonkeyPatch.context() as patch:
        clear_active_sessions(patch)
        with pytest.raises((ValueError, anthropic.AnthropicError)) as without_tokvcr:
            route.build()

    with harness.replaying(), pytest.raises(without_tokvcr.type) as raised:
        generate(route, client)
    assert str(raised.value) == str(without_tokvcr.value)


@parametrize_routes(CLIENTS_REQUIRING_SETTINGS)
def test_other_call_resolves_settings_lazily(route, harness, service):
    with harness.replaying():
        client = route.build().with_options(default_headers={"x-mine": "kept"})
    with harness.connected():
        assert generate(route, client) == "OK."

    sent = service.requests[-1]
    assert sent.headers["x-mine"] == "kept"
    assert "tokvcr" not in f"{sent.path} {sent.headers}"


@parametrize_routes(CLIENTS_REQUIRING_SETTINGS)
def test_client_created_before_settings_records(route, harness):
    with harness.replaying():
        client = route.build()
    with harness.recording():
        assert route.call(client, messages=HELLO) == TOKENS


def test_invalid_constructor_arguments_are_rejected(harness):
    with harness.replaying(), pytest.raises(ValueError, match="Cannot specify both"):
        anthropic.AnthropicBedrock(api_key="one", aws_profile="other")


def test_recording_without_settings_names_required_variables(harness, monkeypatch):
    monkeypatch.setenv("FORCE_VCR", "1")
    with (
        pytest.raises(TokvcrError, match="CLOUD_ML_REGION, ANTHROPIC_VERTEX_PROJECT_ID"),
        harness.replaying(),
        pytest.raises(ValueError, match="No region was given"),
    ):
        anthropic.AnthropicVertex().messages.count_tokens(model=MODEL, messages=HELLO)


def test_boto3_other_call_raises_for_missing_settings(harness):
    with harness.replaying():
        with pytest.raises(NoRegionError):
            boto3.Session().client("bedrock-runtime").converse(**CONVERSE)
        with pytest.raises(NoCredentialsError):
            boto3.Session().client("bedrock-runtime", "us-east-1").converse(**CONVERSE)
        with pytest.raises(NoRegionError):
            boto3.Session().client("sqs")


def test_boto3_resolves_settings_lazily_and_keeps_event_handlers(harness, service):
    with harness.replaying():
        client = boto3.Session().client("bedrock-runtime")
    stubber = Stubber(client)
    stubber.add_client_error("converse", "ThrottlingException")

    with harness.recording():
        with stubber, pytest.raises(client.exceptions.ThrottlingException):
            client.converse(**CONVERSE)
        assert client.converse(**CONVERSE)["stopReason"] == "end_turn"
        assert client.count_tokens(**COUNT)["inputTokens"] == TOKENS

    assert client.meta.region_name == service.account.aws_region
    assert all("/us-east-1/bedrock/" in call.headers["authorization"] for call in service.requests)


def test_aiobotocore_resolves_settings_lazily(harness):
    async def main():
        async with get_session().create_client("bedrock-runtime") as client:
            with pytest.raises(NoRegionError):
                await client.converse(**CONVERSE)
            with harness.recording():
                return await asyncio.gather(client.converse(**CONVERSE), client.count_tokens(**COUNT))

    generated, counted = asyncio.run(main())
    assert (generated["stopReason"], counted["inputTokens"]) == ("end_turn", TOKENS)


@pytest.fixture
def instance_role(service, monkeypatch):
    """An EC2 metadata server on loopback that returns the fake server's keys. Yields the requested paths."""
    requested = []
    role = {
        "AccessKeyId": service.account.aws_access_key,
        "SecretAccessKey": service.account.aws_secret_key,
        "Token": "role-token",
        "Expiration": "2999-01-01T00:00:00Z",
    }

    def respond(request):
        requested.append(request.path)
        return Reply(200, role if request.path.endswith("/role") else "role")

    server = HttpServer(respond)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://{server.address}")
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", service.url)
    yield requested
    server.stop()


def test_instance_role_is_fetched_only_for_signing(harness, service, instance_role):
    with harness.recording():
        boto3.Session().client("bedrock-runtime").count_tokens(**COUNT)
    session = boto3.Session()
    with harness.replaying():
        client = session.client("bedrock-runtime")
        assert client.count_tokens(**COUNT)["inputTokens"] == TOKENS
    assert instance_role == []

    assert client.converse(**CONVERSE)["stopReason"] == "end_turn"
    assert service.requests[-1].headers["x-amz-security-token"] == "role-token"


def test_s3_client_of_same_session_gets_instance_role(service, instance_role):
    session = boto3.Session()
    session.client("bedrock-runtime")
    s3 = session.client("s3")
    assert instance_role != []

    with pytest.raises(s3.exceptions.ClientError):
        s3.list_buckets()
    assert f"Credential={service.account.aws_access_key}/" in service.requests[-1].headers["authorization"]


def test_aiobotocore_signs_with_an_instance_role(service, instance_role):
    async def main():
        async with get_session().create_client("bedrock-runtime") as client:
            assert instance_role == []
            await client.converse(**CONVERSE)

    asyncio.run(main())
    assert service.requests[-1].headers["x-amz-security-token"] == "role-token"


def test_aiplatform_other_call_raises_constructor_error(harness):
    with harness.replaying():
        client = AiplatformRoute().build(None)
        for _ in range(2):
            with pytest.raises(DefaultCredentialsError):
                client.raw_predict(endpoint="projects/p/locations/us/endpoints/1")


def test_aiplatform_keeps_credentials_from_construction(harness, service):
    route = AiplatformRoute(transport="rest")
    with harness.connected():
        client = route.build(service)
    arguments = route.arguments(service, messages=HELLO, max_tokens=9)
    arguments["endpoint"] = arguments["endpoint"].replace("count-tokens", MODEL)

    assert json.loads(client.raw_predict(**arguments).data)["content"][0]["text"] == "OK."


def test_threads_record_through_one_aiplatform_client(harness, service):
    route, prompts = AiplatformRoute(transport="rest"), [build_messages("word " * n) for n in range(1, 9)]
    with harness.recording(), ThreadPoolExecutor(8) as pool:
        client = route.build(service)
        replies = list(pool.map(lambda it: client.raw_predict(route.message(service, messages=it)), prompts))

    counts = [json.loads(reply.data)["input_tokens"] for reply in replies]
    assert counts == [compute_fake_count(model=MODEL, messages=it) for it in prompts]


def test_async_aiplatform_replays_with_debug_logging_on(harness, service, caplog):
    route = AiplatformRoute(transport="grpc_asyncio")
    with harness.recording():
        route.count(service, messages=HELLO)
    with harness.replaying(), caplog.at_level(logging.DEBUG):
        assert route.count(None, messages=HELLO) == TOKENS


def test_aiplatform_rejects_request_object_with_fields(harness, service):
    from google.cloud.aiplatform_v1 import RawPredictRequest

    route = AiplatformRoute()
    fields = route.message(None, messages=HELLO)
    with harness.recording():
        route.count(service, messages=HELLO)
    with harness.replaying():
        client = route.build(None)
        assert (
            json.loads(client.raw_predict(request=RawPredictRequest(fields)).data)["input_tokens"] == TOKENS
        )
        with pytest.raises(ValueError, match="none of the individual"):
            client.raw_predict(fields, endpoint="")


def test_mocked_grpc_stub_takes_precedence_and_is_not_recorded(harness, service):
    route = AiplatformRoute()
    with harness.recording(), route.build(service) as client:
        reply = HttpBody(data=b'{"input_tokens": 3}')
        with mock.patch.object(type(client.transport.raw_predict), "__call__", return_value=reply):
            assert client.raw_predict(**route.arguments(service, messages=HELLO)) is reply

    assert harness.read_fixtures() == service.counts == []


ALL_CLIENTS = """
    import os
    import pytest
    from tests.integration.backends.routes import ROUTES, build_messages

    @pytest.mark.parametrize("route", [it for it in ROUTES if "v1beta1" not in str(it)], ids=str)
    def test_count(route):
        before = dict(os.environ)
        assert route.count(None, messages=build_messages("Hello there")) == {tokens}
        assert dict(os.environ) == before
        assert not [name for name in before if name.startswith(("ANTHROPIC_", "AWS_ACCESS", "GOOGLE_"))]
"""


@pytest.mark.parametrize("first", [(), ("-p", "early")], ids=["tokvcr first", "libraries first"])
def test_new_process_replays_without_instance_metadata(project, harness, service, pytestconfig, first):

    harness.directory = project.path / "fixtures"
    with harness.recording():
        for route in (*ANTHROPIC_ROUTES, *BOTO_ROUTES):
            route.count(service, messages=HELLO)
    project.pythonpath = [pytestconfig.rootpath]
    project.write("test_clients.py", ALL_CLIENTS.format(tokens=TOKENS))
    project.write("early.py", "import aiobotocore.session, anthropic, boto3, google.cloud.aiplatform_v1")

    project.replay(*first).assert_outcomes(passed=len(ROUTES) - 4)
