"""`tokens.watch()` counts each request of a message batch."""

import asyncio
import json

import httpx2
import pytest

from tests.integration.backends.routes import MODEL, AnthropicRoute, build_messages
from tests.support.fake_server import compute_fake_count
from tokvcr.errors import RequestError

REQUESTS = [{"model": MODEL, "messages": build_messages("word " * length)} for length in (3, 200)]


def create_batch(entries, *, is_async=False, is_beta=False, **options):
    """Returns the body that was sent."""
    bodies = []

    def respond(request):
        bodies.append(json.loads(request.content))
        return httpx2.Response(200, json={"id": "msgbatch_1", "type": "message_batch"})

    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(respond))
    client = AnthropicRoute("Anthropic", is_async).build(api_key="dummy", http_client=http_client, **options)
    result = (client.beta if is_beta else client).messages.batches.create(requests=entries)
    if is_async:
        asyncio.run(result)
    return bodies[0]


def build_entries():
    return [
        {"custom_id": str(index), "params": {**request, "max_tokens": 9}}
        for index, request in enumerate(REQUESTS)
    ]


@pytest.mark.parametrize("is_beta", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_request_is_counted(is_async, is_beta, harness, service):
    for run in (harness.recording, harness.replaying):
        with run() as tokens, tokens.watch() as sent:
            body = create_batch(iter(build_entries()), is_async=is_async, is_beta=is_beta)

        assert sent == [compute_fake_count(**request) for request in REQUESTS]
        assert body == {"requests": build_entries()}
    assert [call.betas for call in service.counts] == [[], []]
    with pytest.raises(AssertionError, match="100"):
        sent.assert_within(100)


def test_batch_is_counted_as_middleware_edited_it(harness):
    def drop_first_entry(request, call_next):
        return call_next(request.copy(body={"requests": request.json["requests"][1:]}))

    with harness.recording() as tokens, tokens.watch() as sent:
        create_batch(build_entries(), middleware=[drop_first_entry])

    assert sent == [compute_fake_count(**REQUESTS[1])]


def test_entry_without_params_is_an_error(harness):
    with (
        pytest.raises(RequestError, match=r"requests\[0\] has no params"),
        harness.recording() as tokens,
        tokens.watch(),
    ):
        create_batch([{"custom_id": "a"}])
