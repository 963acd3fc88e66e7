"""Contract tests for arguments that only anthropic clients accept. Also run on earlier releases."""

import base64
import json

import anthropic
import pytest
from anthropic._types import Omit

from tests.integration.backends.routes import (
    ANTHROPIC_ROUTES,
    AWS_MODEL,
    MODEL,
    SDK,
    AnthropicRoute,
    build_messages,
    parametrize_routes,
)
from tests.support.fake_server import compute_fake_count
from tokvcr import FixtureMiss

HELLO = build_messages("Hello there")
HTTP = getattr(anthropic._base_client, "httpx2", None) or anthropic._base_client.httpx
COUNTING_BETA = "token-counting-2024-11-01"


@parametrize_routes(ANTHROPIC_ROUTES)
def test_generators_models_and_files_are_read_once_and_sent_whole(route, harness, service, tmp_path):
    (picture := tmp_path / "dot.png").write_bytes(b"not really a picture")

    def history(is_lazy):
        data = picture if is_lazy else base64.b64encode(picture.read_bytes()).decode()
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
        reply = {"type": "text", "text": "A dot."}
        build_turns = [
            {"role": "user", "content": iter([image]) if is_lazy else [image]},
            {"role": "assistant", "content": [anthropic.types.TextBlock(**reply) if is_lazy else reply]},
            *build_messages("Sure?"),
        ]
        return (turn for turn in build_turns) if is_lazy else build_turns

    expected = compute_fake_count(model=MODEL, messages=history(is_lazy=False))
    with harness.recording():
        assert route.count(service, messages=history(is_lazy=True)) == expected
    with harness.replaying():
        assert route.count(None, messages=history(is_lazy=True)) == expected
        assert route.count(None, messages=history(is_lazy=False)) == expected

    assert [call.body["messages"] for call in service.counts] == [history(is_lazy=False)]


def test_tool_input_is_sent_unchanged(harness, service):
    use = {"type": "tool_use", "id": "toolu_1", "name": "encode", "input": {"type": "base64"}}
    service.checks_bodies = False
    with harness.recording():
        AnthropicRoute("Anthropic").count(service, messages=iter([{"role": "assistant", "content": [use]}]))

    assert service.counts[0].body["messages"][0]["content"] == [use]


@pytest.mark.parametrize(
    ("resource", "own", "call"),
    [
        ("messages", {"anthropic-beta": "a, b"}, {}),
        ("messages", {"anthropic-beta": "a"}, {"extra_headers": {"anthropic-beta": "b"}}),
        ("messages", {"anthropic-beta": "a"}, {"extra_headers": {"anthropic-beta": Omit()}}),
        ("messages", {"Anthropic-Beta": "a"}, {"extra_headers": {"anthropic-beta": "b"}}),
        ("beta", {"anthropic-beta": "a"}, {}),
        ("beta", {"Anthropic-Beta": "a"}, {}),
        ("beta", {"anthropic-beta": "a"}, {"betas": ["c", "b"]}),
        ("beta", {}, {"betas": ["a"], "extra_headers": {"ANTHROPIC-BETA": "b"}}),
    ],
)
@parametrize_routes([route for route in ANTHROPIC_ROUTES if route.name in ("Anthropic", "AnthropicBedrock")])
def test_key_includes_sent_betas(route, harness, service, resource, own, call):
    route = AnthropicRoute(route.name, route.is_async, resource)
    with harness.recording():
        route.call(route.build(default_headers=own), messages=HELLO, **call)

    [sent], [fixture] = service.counts, harness.read_fixtures()
    assert fixture.get("betas", []) == sorted(set(sent.betas) - {COUNTING_BETA})


def test_key_includes_http_client_beta(harness, service):
    route = AnthropicRoute("Anthropic")
    with harness.recording():
        route.call(route.build(http_client=HTTP.Client(headers={"anthropic-beta": "a"})), messages=HELLO)

    assert service.counts[0].betas == harness.read_fixtures()[0]["betas"] == ["a"]


def test_extra_body_replaces_and_omits_fields(harness, service):
    route = AnthropicRoute("Anthropic")
    with harness.recording():
        with_system = route.count(service, messages=HELLO, system="Be brief.")
        without = route.count(service, messages=HELLO)
    with harness.replaying():
        assert (
            route.count(None, messages=HELLO, system="Ramble.", unknown={"system": "Be brief."})
            == with_system
        )
        assert route.count(None, messages=HELLO, system="Be brief.", unknown={"system": Omit()}) == without

    assert with_system > without


@pytest.mark.skipif(SDK < (0, 125), reason="post() takes no content")
def test_key_includes_bytes_body(harness, service):
    def count(messages):
        content = json.dumps({"model": MODEL, "messages": messages}).encode()
        reply = anthropic.Anthropic().post(
            "/v1/messages/count_tokens", cast_to=HTTP.Response, content=content
        )
        return reply.json()["input_tokens"]

    with harness.recording():
        assert count(HELLO) == compute_fake_count(model=MODEL, messages=HELLO)
    with pytest.raises(FixtureMiss), harness.replaying():
        count(build_messages("Something else"))


def test_replayed_response_has_request_id(harness):
    with harness.recording():
        anthropic.Anthropic().messages.count_tokens(model=MODEL, messages=HELLO)
    with harness.replaying():
        reply = anthropic.Anthropic().messages.count_tokens(model=MODEL, messages=HELLO)

    assert reply._request_id.startswith("req_tokvcr_")


def test_extra_response_fields_are_replayed(harness, service):
    service.force(200, {"input_tokens": 5, "context_management": {"original_input_tokens": 9}})
    for run in (harness.recording(), harness.replaying()):
        with run:
            reply = anthropic.Anthropic().beta.messages.count_tokens(model=MODEL, messages=HELLO)
        assert reply.to_dict() == {"input_tokens": 5, "context_management": {"original_input_tokens": 9}}


def test_non_json_413_is_replayed(harness, service):
    service.force(413, "<html>Too large</html>", {"content-type": "text/html"})
    for run in (harness.recording(errors=True), harness.replaying(errors=True)):
        with run, pytest.raises(anthropic.APIStatusError, match="Too large") as raised:
            AnthropicRoute("Anthropic").count(service, messages=HELLO)
        assert raised.value.status_code == 413


def test_tokens_count_works_through_any_release_of_the_bedrock_client(harness, service):
    with harness.recording(
        env={"ANTHROPIC_BEDROCK_BASE_URL": None, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": None}
    ) as tokens:
        count = tokens.count(
            model=AWS_MODEL, messages=HELLO, client=anthropic.AnthropicBedrock(base_url=service.url)
        )

    assert count == compute_fake_count(model=MODEL, messages=HELLO)


@pytest.mark.skipif(SDK >= (2, 22), reason="this release counts on Bedrock")
def test_sdk_rejection_takes_precedence_over_fixture(harness):
    with harness.recording() as tokens:
        tokens.count(backend="bedrock", model=AWS_MODEL, messages=HELLO)
    with harness.replaying(), pytest.raises(anthropic.AnthropicError, match="not supported in Bedrock"):
        anthropic.AnthropicBedrock(aws_region="us-east-1").messages.count_tokens(
            model=AWS_MODEL, messages=HELLO
        )
