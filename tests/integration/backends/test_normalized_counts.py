"""Every route records a normalized count beside the count as sent."""

import asyncio
import json
import uuid

import anthropic
import httpx
import pytest
import requests

from tests.integration.backends.routes import MODEL, ROUTES, build_messages, parametrize_routes
from tests.support.fake_server import compute_fake_count
from tokvcr.errors import RecordingError

BETA = "context-1m-2025-08-07"
# The fake server counts the first as 9 tokens and the second as 36.
ORDER_IDS = ("aaaaaaaa-aaaa-4aaa-aaaa-aaaaaaaaaaaa", "a1a1a1a1-a1a1-4a1a-a1a1-a1a1a1a1a1a1")
MESSAGES = build_messages(f"Find order {ORDER_IDS[0]}, café")


def count_messages(messages):
    return compute_fake_count(model=MODEL, messages=messages)


def assert_sent_normalized_copy(service):
    sent, normalized = service.counts
    assert (normalized.path, normalized.form, normalized.betas) == (sent.path, sent.form, sent.betas)
    assert ORDER_IDS[0] in repr(sent.body)
    assert ORDER_IDS[0] not in repr(normalized.body)
    assert normalized.body | {"messages": None} == sent.body | {"messages": None}


@parametrize_routes(ROUTES)
def test_intercepted_call_stores_a_normalized_count_and_returns_the_count_as_sent(route, harness, service):
    with harness.recording():
        assert route.count(service, messages=MESSAGES, betas=[BETA]) == count_messages(MESSAGES)
    assert_sent_normalized_copy(service)
    (first,) = harness.read_fixtures()

    harness.directory = harness.directory.with_name("second")
    with harness.recording():
        route.count(service, messages=build_messages(f"Find order {ORDER_IDS[1]}, café"), betas=[BETA])
    (second,) = harness.read_fixtures()
    assert first["input_tokens"] != second["input_tokens"]
    assert first["normalized_tokens"] == second["normalized_tokens"]


def post_with_async_httpx(url, **options):
    async def post():
        async with httpx.AsyncClient() as client:
            return await client.post(url, **options)

    return asyncio.run(post())


@pytest.mark.parametrize("post", [httpx.post, post_with_async_httpx, requests.post])
def test_plain_http_sends_the_normalized_request_with_the_same_headers(post, harness, service):
    headers = {"x-api-key": service.account.api_key, "anthropic-version": "2023-06-01", "x-gateway": "team"}
    with harness.recording():
        response = post(
            f"{service.url}/v1/messages/count_tokens",
            headers=headers,
            json={"model": MODEL, "messages": MESSAGES},
        )
    assert response.json() == {"input_tokens": count_messages(MESSAGES)}
    assert_sent_normalized_copy(service)
    assert service.counts[1].headers["x-gateway"] == "team"
    assert harness.read_fixtures()[0]["normalized_tokens"] == count_messages(
        service.counts[1].body["messages"]
    )


@pytest.mark.parametrize("backend", ["direct", "bedrock", "vertex", "foundry"])
def test_tokens_count_stores_a_normalized_count(backend, harness, service):
    with harness.recording() as tokens:
        assert tokens.count(backend=backend, model=MODEL, messages=MESSAGES) == count_messages(MESSAGES)
    assert_sent_normalized_copy(service)
    assert harness.read_fixtures()[0]["normalized_tokens"] == count_messages(
        service.counts[1].body["messages"]
    )


def test_watch_stores_a_normalized_count(harness, service):
    with harness.recording() as tokens, tokens.watch(), anthropic.Anthropic() as client:
        client.messages.create(model=MODEL, max_tokens=5, messages=MESSAGES)
    assert harness.read_fixtures()[0]["normalized_tokens"] == count_messages(
        service.counts[1].body["messages"]
    )


def test_request_without_masked_values_is_counted_once(harness, service):
    with harness.recording() as tokens:
        tokens.count(model=MODEL, messages=build_messages("Hello"))
    assert len(service.counts) == 1
    assert "normalized_tokens" not in harness.read_fixtures()[0]


def count_intercepted(_tokens, client):
    return client.messages.count_tokens(model=MODEL, messages=MESSAGES).input_tokens


def count_explicitly(tokens, client):
    return tokens.count(client=client, model=MODEL, messages=MESSAGES)


@pytest.mark.parametrize("count", [count_intercepted, count_explicitly])
@pytest.mark.parametrize(("status", "body"), [(429, None), (529, None), (401, None), (200, {})])
def test_transient_error_on_the_normalized_request_stores_nothing(count, status, body, harness, service):
    service.force(200, {"input_tokens": 7})
    service.force(status, body)
    with (
        pytest.raises(RecordingError, match="normalized request"),
        harness.recording(errors=True) as tokens,
        anthropic.Anthropic(max_retries=0) as client,
        # The run fails although the application catches the error.
        pytest.raises(RecordingError),
    ):
        count(tokens, client)
    assert harness.read_fixtures() == []


@pytest.mark.parametrize("count", [count_intercepted, count_explicitly])
def test_rejected_normalized_request_leaves_only_the_count_as_sent(count, harness, service):
    service.force(200, {"input_tokens": 7})
    service.force(400)
    with harness.recording() as tokens, anthropic.Anthropic(max_retries=0) as client:
        assert count(tokens, client) == 7
    (fixture,) = harness.read_fixtures()
    assert (fixture["input_tokens"], fixture.get("normalized_tokens"), fixture.get("error")) == (
        7,
        None,
        None,
    )


def test_value_in_signed_thinking_is_sent_unchanged_and_has_no_normalized_count(harness, service):
    thinking = {"type": "thinking", "thinking": f"Look up {uuid.uuid4()}", "signature": "c2lnbmVk"}
    answer = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Found."}]}
    with harness.recording() as tokens:
        tokens.count(model=MODEL, messages=[*MESSAGES, answer, *build_messages("Thanks")])
    assert all(thinking["thinking"] in json.dumps(call.body) for call in service.counts)
    assert "normalized_tokens" not in harness.read_fixtures()[0]
