"""The fake server and the harness around it, through the real SDKs and without tokvcr."""

import json
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import anthropic
import boto3
import pytest
from botocore.exceptions import ClientError

from tests.support.fake_server import compute_fake_count, tool_use
from tests.support.guard import network_guard

pytestmark = pytest.mark.tokvcr(enabled=False)

MODEL = "claude-sonnet-4-6"
BEDROCK_MODEL = f"anthropic.{MODEL}"
HELLO = [{"role": "user", "content": "Hello there"}]
CONVERSE_HELLO = [{"role": "user", "content": [{"text": "Hello there"}]}]
HELLO_TOKENS = compute_fake_count(model=MODEL, messages=HELLO)
TOOL = {"name": "find", "description": "Find an order.", "input_schema": {"type": "object"}}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Shipped"}
COUNT_ENDPOINT = "projects/p/locations/global/publishers/anthropic/models/count-tokens"

CLIENTS = {
    "direct": ("Anthropic", MODEL),
    "aws": ("AnthropicAWS", MODEL),
    "google-cloud": ("AnthropicGoogleCloud", MODEL),
    "foundry": ("AnthropicFoundry", MODEL),
    "mantle": ("AnthropicBedrockMantle", BEDROCK_MODEL),
    "bedrock": ("AnthropicBedrock", BEDROCK_MODEL),
    "vertex": ("AnthropicVertex", MODEL),
}


def get_messages_resource(backend):
    return getattr(anthropic, CLIENTS[backend][0])(max_retries=0).messages


def count_hello(backend="direct", **changes):
    request = {"model": CLIENTS[backend][1], "messages": HELLO} | changes
    return get_messages_resource(backend).count_tokens(**request).input_tokens


def build_turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]


@pytest.mark.parametrize("backend", CLIENTS)
def test_default_client_counts_generates_and_streams(connected, backend):
    request = {"model": CLIENTS[backend][1], "messages": HELLO, "max_tokens": 50}
    connected.script("Hi.", ["Looking.", tool_use("find", order=7)])

    assert count_hello(backend) == HELLO_TOKENS
    assert get_messages_resource(backend).create(**request).content[0].text == "Hi."
    with get_messages_resource(backend).stream(**request) as stream:
        streamed = stream.get_final_message()

    assert (streamed.stop_reason, streamed.content[1].input) == ("tool_use", {"order": 7})
    [logged] = connected.counts
    assert (logged.backend, logged.model, logged.body["messages"]) == (backend, request["model"], HELLO)


@pytest.mark.parametrize("backend", CLIENTS)
def test_wrong_credentials_are_rejected(connected, backend):
    messages = get_messages_resource(backend)
    messages.count_tokens(model=CLIENTS[backend][1], messages=HELLO)
    account = connected.account
    account.api_key = account.foundry_key = account.aws_access_key = "another"
    account.google_access_token = account.google_refresh_token = "another"

    with pytest.raises(Exception, match=r"invalid"):
        messages.count_tokens(model=CLIENTS[backend][1], messages=HELLO)
    assert connected.counts[1].status == (403 if backend == "bedrock" else 401)


@pytest.mark.parametrize(
    ("backend", "changes", "expected_message"),
    [
        ("direct", {"model": "claude-nothing"}, "not_found_error"),
        ("direct", {"extra_body": {"max_tokens": 5}}, "max_tokens: Extra inputs"),
        ("direct", {"extra_body": {"mcp_servers": [{"name": "docs"}]}}, "MCP"),
        ("direct", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "Server tool"),
        (
            "direct",
            {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "lose"}},
            "not found in provided",
        ),
        ("direct", {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "not supported"),
        ("direct", {"messages": []}, "at least one message"),
        ("direct", {"messages": build_turns("")}, "non-empty content"),
        (
            "direct",
            {"messages": build_turns([{"type": "image", "source": {"type": "file"}}])},
            "A file source",
        ),
        ("direct", {"messages": build_turns("Hi", [CALL], "Well?")}, "without `tool_result`"),
        ("direct", {"messages": build_turns([RESULT])}, "unexpected `tool_use_id`"),
        (
            "direct",
            {"messages": build_turns("Hi", [CALL | {"caller": {"type": "direct"}}], [RESULT])},
            "caller",
        ),
        (
            "direct",
            {"messages": build_turns("Hi", [{"type": "thinking", "thinking": "Hm"}], "So?")},
            "disabled",
        ),
        (
            "direct",
            {
                "messages": build_turns(
                    "Hi", [CALL], [RESULT | {"content": [{"type": "tool_reference", "tool_name": "x"}]}]
                )
            },
            "Tool reference",
        ),
        ("bedrock", {"model": f"us.{BEDROCK_MODEL}"}, "support counting"),
        ("bedrock", {"model": "anthropic.claude-opus-4-7"}, "support counting"),
        ("bedrock", {"model": MODEL}, "identifier is invalid"),
        ("bedrock", {"extra_body": {"max_tokens": 0}}, "max_tokens"),
        ("foundry", {"model": "support-bot"}, "not_found_error"),
        ("vertex", {"extra_headers": {"anthropic-beta": "web-search-2025-03-05"}}, "Unexpected value"),
    ],
)
def test_documented_invalid_requests_are_rejected(connected, backend, changes, expected_message):
    with pytest.raises(anthropic.APIStatusError, match=expected_message):
        count_hello(backend, **changes)


def test_newer_models_count_more_under_any_name(connected):
    connected.deployments["support-bot"] = "claude-opus-4-7"

    assert count_hello("foundry", model="support-bot") == round(HELLO_TOKENS * 1.3)
    assert count_hello("mantle", model="anthropic.claude-opus-4-7") == round(HELLO_TOKENS * 1.3)


def test_boto3_counts_in_both_forms(connected):
    count = boto3.client("bedrock-runtime").count_tokens
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1, "messages": HELLO})
    spec = {"name": "find", "description": "Find an order.", "inputSchema": {"json": {"type": "object"}}}
    converse = {"messages": CONVERSE_HELLO, "toolConfig": {"tools": [{"toolSpec": spec}]}}
    tool_call = {
        "role": "assistant",
        "content": [{"toolUse": {"toolUseId": "a", "name": "find", "input": {}}}],
    }

    assert count(modelId=BEDROCK_MODEL, input={"invokeModel": {"body": body}})["inputTokens"] == HELLO_TOKENS
    assert count(modelId=BEDROCK_MODEL, input={"converse": converse})["inputTokens"] == compute_fake_count(
        model=MODEL, messages=HELLO, tools=[TOOL]
    )
    with pytest.raises(ClientError, match=r"ValidationException.*toolConfig"):
        count(modelId=BEDROCK_MODEL, input={"converse": {"messages": [*CONVERSE_HELLO, tool_call]}})


def test_boto3_resolves_a_profile_and_converses_through_it(connected):
    arn = connected.add_profile(BEDROCK_MODEL)
    runtime = boto3.client("bedrock-runtime")
    connected.script(tool_use("find", order=7), "Shipped.")

    profile = boto3.client("bedrock").get_inference_profile(inferenceProfileIdentifier=arn)
    whole = runtime.converse(modelId=arn, messages=CONVERSE_HELLO)
    events = list(runtime.converse_stream(modelId=arn, messages=CONVERSE_HELLO)["stream"])

    assert profile["models"][0]["modelArn"].endswith(f"foundation-model/{BEDROCK_MODEL}")
    assert whole["output"]["message"]["content"][0]["toolUse"]["input"] == {"order": 7}
    assert events[1]["contentBlockDelta"]["delta"] == {"text": "Shipped."}


@pytest.mark.parametrize("transport", ["grpc", "rest"])
@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_aiplatform_counts(connected, version, transport):
    import grpc
    from google.api_core.exceptions import NotFound

    client_class = import_module(f"google.cloud.aiplatform_{version}").PredictionServiceClient
    transport_class = client_class.get_transport_class(transport)
    if transport == "grpc":
        client = client_class(
            transport=transport_class(channel=grpc.insecure_channel(connected.grpc_address))
        )
    else:
        client = client_class(transport=transport_class(host=connected.url))

    def count(model):
        body = {"data": json.dumps({"model": model, "messages": HELLO}).encode()}
        return json.loads(client.raw_predict(request={"endpoint": COUNT_ENDPOINT, "http_body": body}).data)

    assert count(MODEL) == {"input_tokens": HELLO_TOKENS}
    with pytest.raises(NotFound, match="claude-nothing"):
        count("claude-nothing")


def test_forced_replies_drift_and_stopping(connected):
    messages = get_messages_resource("direct")
    connected.force(429, headers={"Retry-After": "7"})
    connected.force(200, {"input_tokens": 1234})
    connected.drift = 2

    with pytest.raises(anthropic.RateLimitError) as refused:
        count_hello()
    assert refused.value.response.headers["retry-after"] == "7"
    assert messages.count_tokens(model=MODEL, messages=HELLO).input_tokens == 1234
    assert messages.count_tokens(model=MODEL, messages=HELLO).input_tokens == HELLO_TOKENS + 2
    connected.stop()
    with pytest.raises(anthropic.APIConnectionError):
        messages.count_tokens(model=MODEL, messages=HELLO)


def test_slow_requests_overlap(connected):
    messages = get_messages_resource("direct")
    connected.delay = 0.5

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: messages.count_tokens(model=MODEL, messages=HELLO), range(3)))

    assert connected.peak_concurrency > 1


def test_command_runs_program_against_fake_server():
    program = "import os; print(os.environ['ANTHROPIC_BASE_URL']); raise SystemExit(3)"
    command = [sys.executable, "-m", "tests.support.fake_server", "--", sys.executable, "-c", program]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 3
    assert done.stdout.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("127.0.0.1", True),
        ("::1", True),
        (b"localhost", True),
        ("192.0.2.1", False),
        ("localhost.test", False),
    ],
)
def test_guard_allows_only_loopback(host, allowed):
    assert network_guard.is_loopback(host) is allowed


# The guard's tests treat loopback as external, so that a failure sends no real traffic.
def test_guard_blocks_lookups_and_connections(service, isolation, monkeypatch):
    address = ("127.0.0.1", int(service.url.rpartition(":")[2]))
    monkeypatch.setattr(network_guard, "is_loopback", lambda host: False)

    with pytest.raises(network_guard.NetworkRefused):
        socket.getaddrinfo(*address)
    with socket.socket() as connection, pytest.raises(network_guard.NetworkRefused):
        connection.connect(address)
    assert isolation.take_refused() == ["127.0.0.1"] * 2


def test_guard_blocks_grpc(service, isolation, monkeypatch):
    import grpc

    monkeypatch.delenv("no_grpc_proxy")
    with grpc.insecure_channel(service.grpc_address) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary("/google.cloud.aiplatform.v1.PredictionService/RawPredict")(b"", timeout=10)

    assert set(isolation.take_refused()) == {f"CONNECT {service.grpc_address}"}
    assert service.requests == []


def test_inner_run_cannot_hide_blocked_connection(project, service):
    project.plugins.clear()
    project.write(
        "test_inner.py",
        """
        import contextlib, os, urllib.request, network_guard

        def test_caught():
            network_guard.is_loopback = lambda host: False
            with contextlib.suppress(Exception):
                urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"])
        """,
    )

    with pytest.raises(pytest.fail.Exception, match=r"tried: 127\.0\.0\.1"):
        project.record()
    assert service.requests == []


def test_replay_fails_on_instance_metadata_request(project):
    project.plugins.clear()
    project.write(
        "test_inner.py", "import boto3\ndef test_look_up(): assert not boto3.Session().get_credentials()"
    )

    with pytest.raises(AssertionError, match="queried instance metadata"):
        project.replay()


def test_inner_run_gets_only_requested_environment(project, service, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-the-outer-run")
    project.plugins[:] = ["xdist"]
    project.write("test_inner.py", "import os\ndef test_key(): assert 'ANTHROPIC_API_KEY' not in os.environ")

    project.replay("-n", "1").assert_outcomes(passed=1)
    project.record().assert_outcomes(failed=1)
    project.record(env={"ANTHROPIC_API_KEY": None}).assert_outcomes(passed=1)


def test_moved_project_keeps_settings_and_files(project):
    settings = {"store_requests": False, "dehydrate": {"order id": r"\bA\d+"}}
    project.plugins.clear()
    project.write_settings(**settings)
    project.write("fixtures/token-count-0.json", '{"input_tokens": 1}')
    project.write("test_inner.py", "def test_place(request): assert request.path.parent.name == 'here'")
    project.edit("test_inner.py", "here", "elsewhere")

    project.move("elsewhere")

    assert project.start().wait() == 0
    assert list(project.read_files(".")) == ["fixtures/token-count-0.json", "pyproject.toml", "test_inner.py"]
    assert tomllib.loads(project.read_files(".")["pyproject.toml"].decode())["tool"]["tokvcr"] == settings
    assert (project.read_fixtures(), project.read_baselines()) == ([{"input_tokens": 1}], [])
