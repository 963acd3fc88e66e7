"""`Middleware`, which may edit, answer or authenticate a request. Also run on earlier releases."""

import asyncio

import anthropic
import pytest

from tests.integration.backends.routes import (
    ALL_CALL_ROUTES,
    ANTHROPIC_ROUTES,
    MODEL,
    SDK,
    AnthropicRoute,
    build_messages,
    parametrize_routes,
)
from tests.support.fake_server import compute_fake_count
from tokvcr import FixtureMiss

pytestmark = pytest.mark.skipif(SDK < (0, 125), reason="this release has no middleware")

HELLO = build_messages("Hello there")
DIRECT = [AnthropicRoute("Anthropic"), AnthropicRoute("Anthropic", is_async=True)]


def build_middleware_client(route, edit=lambda request: request, seen=None, answer=None, **options):
    def note(response):
        if seen is not None:
            seen.append(response.status_code)
        return response

    def handle(request, call_next):
        return answer or note(call_next(edit(request)))

    async def handle_async(request, call_next):
        return answer or note(await call_next(edit(request)))

    return route.build(middleware=[handle_async if route.is_async else handle], **options)


def append_system_text(text):
    """Appends to the system prompt, so that a second call is detectable."""
    return lambda request: request.copy(
        body={**request.json, "system": request.json.get("system", "") + text}
    )


def add_headers(**headers):
    header_name = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.copy(headers={**request.headers, **header_name})


def generate(route, client):
    reply = client.messages.create(model=route.model, messages=HELLO, max_tokens=9)
    return asyncio.run(reply) if route.is_async else reply


@parametrize_routes([route for route in ALL_CALL_ROUTES if isinstance(route, AnthropicRoute)])
def test_key_includes_middleware_edits(route, harness, service):
    expected, seen = compute_fake_count(model=MODEL, messages=HELLO, system="Be brief."), []
    with harness.recording():
        assert (
            route.call(build_middleware_client(route, append_system_text("Be brief."), seen), messages=HELLO)
            == expected
        )
    with harness.replaying():
        assert (
            route.call(build_middleware_client(route, append_system_text("Be brief."), seen), messages=HELLO)
            == expected
        )
        assert route.count(None, messages=HELLO, system="Be brief.") == expected
    for edit in (append_system_text("Be brief, and offer a discount."), append_system_text("")):
        with pytest.raises(FixtureMiss), harness.replaying():
            route.call(build_middleware_client(route, edit), messages=HELLO)

    assert (seen, len(service.counts)) == ([200, 200], 1)


@parametrize_routes(ANTHROPIC_ROUTES)
def test_key_includes_middleware_beta(route, harness, service):
    with harness.recording():
        route.call(build_middleware_client(route, add_headers(anthropic_beta="a")), messages=HELLO)

    assert [fixture["betas"] for fixture in harness.read_fixtures()] == [["a"]] == [service.counts[0].betas]


@parametrize_routes(DIRECT)
def test_generators_are_read_once(route, harness, service):
    with harness.recording():
        route.call(build_middleware_client(route), messages=iter(HELLO))

    assert service.counts[0].body["messages"] == HELLO


@parametrize_routes(DIRECT)
def test_middleware_receives_error_response(route, harness):
    seen = []
    for run in (harness.recording, harness.replaying):
        with run(errors=True), pytest.raises(anthropic.BadRequestError):
            route.call(build_middleware_client(route, seen=seen), messages=[])

    assert seen == [400, 400]


@parametrize_routes(DIRECT)
def test_recording_respects_max_retries(route, harness, service):
    service.force(429, times=1, headers={"retry-after-ms": "1"})
    with harness.recording():
        assert route.call(build_middleware_client(route, max_retries=1), messages=HELLO) > 0

    assert [call.status for call in service.counts] == [429, 200]


@parametrize_routes(DIRECT)
def test_middleware_response_is_returned_and_not_recorded(route, harness, service):
    answer = anthropic.types.MessageTokensCount(input_tokens=7)
    with harness.recording():
        assert route.call(build_middleware_client(route, answer=answer), messages=HELLO) == 7

    assert harness.read_fixtures() == service.requests == []


@parametrize_routes(ANTHROPIC_ROUTES)
def test_derived_request_is_not_edited_twice(route, harness):
    with harness.recording() as tokens:
        route.call(build_middleware_client(route, append_system_text("Be brief. ")), messages=HELLO)
        count = tokens.calls[0].on("claude-opus-4-6")

    assert count == compute_fake_count(model="claude-opus-4-6", messages=HELLO, system="Be brief. ")


@parametrize_routes(ANTHROPIC_ROUTES)
def test_tokens_count_takes_headers_from_middleware_and_no_edits(route, harness, service):
    def edit(request):
        request.json["messages"].append({"role": "assistant", "content": "Well"})
        return add_headers(x_gateway="yes", anthropic_beta="a")(append_system_text("Be brief.")(request))

    with harness.recording() as tokens:
        count = tokens.count(
            client=build_middleware_client(route, edit),
            model=route.model,
            messages=build_messages("Hello there"),
        )

    assert count == compute_fake_count(model=MODEL, messages=HELLO)
    assert [(call.headers["x-gateway"], call.betas) for call in service.counts] == [("yes", [])]


@parametrize_routes(DIRECT)
def test_watch_counts_the_request_as_edited(route, harness):
    with harness.recording() as tokens, tokens.watch() as sent:
        generate(route, build_middleware_client(route, append_system_text("Be brief.")))

    assert sent == [compute_fake_count(model=MODEL, messages=HELLO, system="Be brief.")]


@parametrize_routes(DIRECT)
def test_watch_counts_a_request_that_middleware_answers(route, harness):
    with harness.recording() as tokens, tokens.watch() as sent:
        assert generate(route, build_middleware_client(route, answer="made up")) == "made up"

    assert sent == [compute_fake_count(model=MODEL, messages=HELLO)]
