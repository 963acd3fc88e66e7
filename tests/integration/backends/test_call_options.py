"""Query parameters, per-call headers and normalized requests, for each way to send a count."""

import uuid

import boto3
import httpx2
import pytest

from tests.integration.backends.routes import (
    ANTHROPIC_ROUTES,
    AWS_MODEL,
    MODEL,
    ROUTES,
    AnthropicRoute,
    build_messages,
    parametrize_routes,
)
from tokvcr import FixtureMiss

MESSAGES = build_messages("Hello there")
DIRECT = AnthropicRoute("Anthropic")
CONVERSE = {"converse": {"messages": [{"role": "user", "content": [{"text": "Hello there"}]}]}}


def count_with_extra_query(route, query):
    return route.call(route.build(), messages=MESSAGES, extra_query=query)


def count_with_default_query(route, query):
    return route.call(route.build(default_query=query), messages=MESSAGES)


def count_with_http_client_params(route, query):
    http_client = (httpx2.AsyncClient if route.is_async else httpx2.Client)(params=query)
    return route.call(route.build(http_client=http_client), messages=MESSAGES)


@parametrize_routes(ANTHROPIC_ROUTES)
@pytest.mark.parametrize(
    "count", [count_with_extra_query, count_with_default_query, count_with_http_client_params]
)
def test_query_is_in_the_key(route, count, harness):
    with harness.recording():
        expected = count(route, {"tier": "a", "mode": "b c"})
    with harness.replaying():
        assert count_with_extra_query(route, {"mode": "b c", "tier": "a"}) == expected
    for query in ({"tier": "b", "mode": "b c"}, {}):
        with pytest.raises(FixtureMiss), harness.replaying():
            count(route, query)


@pytest.mark.parametrize("name", ["key", "api_key", "access_token", "subscription-key", "api-version"])
def test_credentials_and_versions_are_not_in_the_key(name, harness):
    with harness.recording():
        expected = count_with_extra_query(DIRECT, {name: "planted-value"})
    with harness.replaying():
        assert count_with_extra_query(DIRECT, {}) == expected
    assert "planted-value" not in harness.dump_fixtures()


def test_derived_request_has_the_query_and_headers_of_its_call(harness):
    sent = []
    http_client = httpx2.Client(event_hooks={"request": [sent.append]})
    with harness.recording() as tokens:
        DIRECT.build(http_client=http_client, default_query={"tier": "a"}).messages.count_tokens(
            model=MODEL,
            messages=MESSAGES,
            extra_query={"tags": ["x", "y"], "key": "k"},
            extra_headers={"x-tenant": "acme"},
        )
        tokens.calls[0].on("claude-opus-4-6")

    expected = [("key", "k"), ("tags[]", "x"), ("tags[]", "y"), ("tier", "a")]
    assert [sorted(request.url.params.multi_items()) for request in sent] == [expected] * 2
    assert [request.headers["x-tenant"] for request in sent] == ["acme"] * 2


def test_query_from_a_botocore_handler_is_in_the_key(harness):
    def count(tier):
        client = boto3.Session().client("bedrock-runtime")
        client.meta.events.register(
            "before-call", lambda params, **_: params.update(url=f"{params['url']}?tier={tier}")
        )
        client.count_tokens(modelId=AWS_MODEL, input=CONVERSE)

    with harness.recording() as tokens:
        count("a")
        tokens.calls[0].on("claude-opus-4-6")
    with harness.replaying():
        count("a")
    with pytest.raises(FixtureMiss), harness.replaying():
        count("b")


@parametrize_routes(ROUTES)
def test_normalized_request_is_sent_through_the_same_client(route, harness, service):
    order_id = str(uuid.uuid4())
    with harness.recording():
        route.count(service, messages=build_messages(f"Find order {order_id}."), betas=["a"])

    original, normalized = service.counts
    assert [order_id in str(call.body) for call in service.counts] == [True, False]
    assert (normalized.path, normalized.form, normalized.betas) == (original.path, original.form, ["a"])
    assert harness.read_fixtures()[0]["normalized_tokens"] > 0
