"""Cassettes that the real recorders wrote import, and then replay through the real SDKs."""

import base64
import json
from urllib.parse import unquote

import anthropic
import boto3
import botocore.exceptions
import cassetter
import pytest
import vcr
import yaml

import tokvcr
from tests.support.builders import MODEL, build_body
from tests.support.cli import (
    read_fixtures,
)
from tests.support.paths import RECORDINGS

CASSETTES = RECORDINGS / "cassettes"
BEDROCK_MODEL = "anthropic.claude-haiku-4-5-20251001-v1:0"
# YAML 1.1 resolves these to non-strings, unless they are quoted.
TOOL = {
    "name": "book",
    "input_schema": {"type": "object", "enum": ["12:30", "2024-01-02", "no", "=", "1e3", 1.5, 1e30, None]},
}
REQUEST = build_body("Héllo  \n\n\t你好 \u2028 \n", tools=[TOOL])


def drop_binary_headers(request):
    """vcrpy cannot write boto3's binary header values as JSON."""
    request.headers = {name: value for name, value in request.headers.items() if isinstance(value, str)}
    return request


RECORDERS = {
    "vcrpy.yaml": vcr.use_cassette,
    "vcrpy.json": lambda path: vcr.use_cassette(
        path, serializer="json", before_record_request=drop_binary_headers
    ),
    "cassetter.yaml": cassetter.use_cassette,
    "cassetter.toml": cassetter.use_cassette,
}

pytestmark = pytest.mark.tokvcr(enabled=False)


def count_with_every_client():
    converse = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    counts = [
        anthropic.Anthropic().messages.count_tokens(model=MODEL, **REQUEST),
        anthropic.Anthropic().beta.messages.count_tokens(
            model=MODEL, betas=["context-1m-2025-08-07"], system="Be brief.", **REQUEST
        ),
        anthropic.AnthropicBedrock().messages.count_tokens(model=BEDROCK_MODEL, **REQUEST),
        anthropic.AnthropicBedrockMantle().messages.count_tokens(
            model="anthropic.claude-opus-4-8", **REQUEST
        ),
        anthropic.AnthropicVertex().messages.count_tokens(model=MODEL, **REQUEST),
        anthropic.AnthropicFoundry().messages.count_tokens(model=MODEL, **REQUEST),
    ]
    by_boto = (
        boto3.Session()
        .client("bedrock-runtime")
        .count_tokens(modelId=BEDROCK_MODEL, input={"converse": converse})
    )
    return [*(count.input_tokens for count in counts), by_boto["inputTokens"]]


@pytest.mark.parametrize("name", RECORDERS)
def test_imported_cassette_replays_through_every_client(cli, connected, name):
    with RECORDERS[name](name):
        live = count_with_every_client()
    request_count = len(connected.requests)

    assert cli("import", name, "--strict").out == "Read 1 file into fixtures: 7 imported.\n"
    with tokvcr.use("fixtures"):
        assert count_with_every_client() == live
    assert len(connected.requests) == request_count
    account = connected.account
    for secret in (account.api_key, account.foundry_key, account.aws_access_key, account.google_project):
        assert secret not in json.dumps(read_fixtures())


def generate_with_every_client():
    """Return the input tokens of each response, as the SDK parsed them. Each request is distinct."""
    counts = []
    for client, model in (
        (anthropic.Anthropic(), MODEL),
        (anthropic.AnthropicBedrock(), f"us.{BEDROCK_MODEL}"),
        (anthropic.AnthropicBedrockMantle(), "anthropic.claude-opus-4-8"),
        (anthropic.AnthropicVertex(), MODEL),
        (anthropic.AnthropicFoundry(), MODEL),
    ):
        request = REQUEST | {"model": model, "max_tokens": 50}
        counts.append(client.messages.create(**request).usage.input_tokens)
        with client.beta.messages.stream(**request, system="Hi.", betas=["context-1m-2025-08-07"]) as stream:
            counts.append(stream.get_final_message().usage.input_tokens)

    runtime = boto3.Session().client("bedrock-runtime")
    request = {"modelId": f"us.{BEDROCK_MODEL}", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    counts.append(runtime.converse(**request, inferenceConfig={"maxTokens": 9})["usage"]["inputTokens"])
    *_, last_event = runtime.converse_stream(**request, system=[{"text": "Be brief."}])["stream"]
    counts.append(last_event["metadata"]["usage"]["inputTokens"])
    body = json.dumps(build_body(anthropic_version="bedrock-2023-05-31", max_tokens=9))
    response = runtime.invoke_model(modelId=f"us.{BEDROCK_MODEL}", body=body)
    return [*counts, json.load(response["body"])["usage"]["input_tokens"]]


@pytest.mark.parametrize("name", ["vcrpy.yaml", "cassetter.yaml"])
def test_imported_usage_matches_the_request_of_every_client(cli, connected, name):
    with RECORDERS[name](name):
        expected = generate_with_every_client()

    assert cli("import", name).out == "Read 1 file into fixtures: 13 imported.\n"
    with tokvcr.use("fixtures") as tokens, tokens.watch() as sent:
        generate_with_every_client()
    assert [(int(count), count.source) for count in sent] == [(count, "usage") for count in expected]
    assert not connected.counts


def iter_claude_counts(directory):
    """Read with PyYAML's own loader, independently of the importer."""
    for file in sorted(directory.glob("*.yaml")):
        for call in yaml.safe_load(file.read_bytes())["interactions"]:
            request, response = call["request"], call["response"]
            if "/count_tokens" in request["uri"] or "/count-tokens" in request["uri"]:
                body = request.get("parsed_body") or json.loads(request["body"])
                yield request["uri"], body, response["status"]["code"], response["parsed_body"]


def replay_call(url, body):
    """Return the count, or the status of the refusal."""
    try:
        if "api.anthropic.com" in url:
            return anthropic.Anthropic().beta.messages.count_tokens(**body).input_tokens
        if invoke := body["input"].get("invokeModel"):
            invoke["body"] = base64.b64decode(invoke["body"])
        client = boto3.client("bedrock-runtime", region_name="eu-west-1")
        return client.count_tokens(modelId=unquote(url.split("/")[-2]), **body)["inputTokens"]
    except anthropic.APIStatusError as error:
        return f"refused {error.status_code}"
    except botocore.exceptions.ClientError as error:
        return f"refused {error.response['ResponseMetadata']['HTTPStatusCode']}"


@pytest.mark.skipif(not CASSETTES.exists(), reason="needs ../shared beside the checkout")
def test_every_claude_count_in_the_pydantic_ai_cassettes_replays(cli):
    directory = CASSETTES / "pydantic__pydantic-ai"
    calls, gemini_call_count = list(iter_claude_counts(directory)), 6
    outcomes = cli("import", directory, "--errors", "--json").json["calls"]
    assert {outcome["status"] for outcome in outcomes} <= {"imported", "repeated"}
    assert sum("source" not in outcome for outcome in outcomes) == len(calls) + gemini_call_count
    assert len(calls) == 16

    counted = [(url, body, reply) for url, body, status, reply in calls if status == 200]
    with tokvcr.use("fixtures"):
        for url, body, reply in counted:
            assert replay_call(url, body) == (reply.get("input_tokens") or reply["inputTokens"])

    refused = [(url, body, status) for url, body, status, _ in calls if status != 200]
    # Outside a test marked errors=True, a replayed refusal also fails the block.
    with pytest.raises(tokvcr.TokvcrError, match="refused this request"), tokvcr.use("fixtures"):
        outcomes = [replay_call(url, body) for url, body, _ in refused]
    assert outcomes == [f"refused {status}" for _, _, status in refused]


@pytest.mark.skipif(not CASSETTES.exists(), reason="needs ../shared beside the checkout")
def test_go_ruby_and_r_cassettes_import(cli):
    others = [directory for directory in CASSETTES.iterdir() if not directory.name.startswith("pydantic")]
    result = cli("import", *(file for directory in others for file in directory.iterdir()), "--json")
    sources = sorted(call.get("source", "count") for call in result.json["calls"])
    assert (result.code, result.json["imported"], sources) == (0, 10, ["count"] * 10 + ["usage"] * 2)
