"""Counts from imported usage, and `on_miss = "estimate"`."""

from contextlib import contextmanager, nullcontext
from decimal import Decimal

import anthropic
import httpx2
import pytest

import tokvcr
from tests.support.builders import build_user_message, repeat_word
from tests.support.fake_server import compute_fake_count
from tests.support.samples import CACHE_CONTROL, HELLO, NEW_MODEL, OLD_MODEL, URL_IMAGE
from tokvcr import state
from tokvcr.config.settings import load_settings
from tokvcr.core.registry import parse_arguments
from tokvcr.core.request import CountResponse, TokenUsage
from tokvcr.engine.recorder import Recorder
from tokvcr.errors import RecordingError

REQUEST = {"model": OLD_MODEL, "max_tokens": 100, "messages": HELLO}
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/deleted00001"
REFUSED_REQUESTS = {
    "url image": REQUEST | {"messages": [build_user_message(URL_IMAGE)]},
    "retired model": REQUEST | {"model": "claude-2.1"},
    "application profile": REQUEST | {"model": PROFILE, "backend": "bedrock"},
}
CACHED_REQUEST = REQUEST | {"system": [{"type": "text", "text": "Be brief.", **CACHE_CONTROL}]}


@pytest.fixture
def add_usage(harness):
    def add_usage(arguments, tokens, **fields):
        settings, arguments = load_settings()._replace(dir=harness.directory), dict(arguments)
        request = parse_arguments(settings, arguments.pop("backend", None), None, arguments)
        Recorder(settings).record_usage(request, CountResponse(usage=TokenUsage(tokens, **fields)))

    return add_usage


def enable_option(name):
    session = state.get_current_session()
    session.set_options(session.options._replace(**{name: True}))


@contextmanager
def estimating(context):
    with context as tokens:
        session = state.get_current_session()
        session.settings = session.settings._replace(on_miss="estimate")
        yield tokens


def create_client():
    reply = {"type": "message", "role": "assistant", "content": []}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply))
    return anthropic.Anthropic(api_key="unused", http_client=httpx2.Client(transport=transport))


def watch_requests(tokens, *requests):
    with tokens.watch() as sent:
        for request in requests:
            create_client().messages.create(**request)
    return sent


def get_request_id(count):
    return count._entry.measurement.request_id


@pytest.mark.parametrize("arguments", [REQUEST, *REFUSED_REQUESTS.values()])
def test_usage_needs_no_endpoint_call(harness, service, add_usage, arguments):
    add_usage(arguments, 777)
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(**arguments, temperature=0.5, fallback=True)
        assert (count, count.source, count.is_exact) == (777, "usage", True)
    assert service.requests == []


def test_refresh_records_a_count_that_takes_precedence(harness, add_usage):
    with estimating(harness.replaying()) as tokens:
        estimate = tokens.count(**REQUEST)
    add_usage(REQUEST, 777)
    with harness.replaying() as tokens:
        usage = tokens.count(**REQUEST)
    with harness.recording() as tokens:
        enable_option("refresh")
        tokens.count(**REQUEST)
    with estimating(harness.replaying()) as tokens:
        count = tokens.count(**REQUEST)
    assert count == compute_fake_count(model=OLD_MODEL, messages=HELLO)
    assert [item.source for item in (estimate, usage, count)] == ["estimate", "usage", "api"]
    assert get_request_id(estimate) == get_request_id(usage) == get_request_id(count) != ""


@pytest.mark.parametrize("growth", [0, 1])
def test_usage_baseline_is_compared_with_a_recorded_count(harness, service, add_usage, growth):
    add_usage(REQUEST, compute_fake_count(model=OLD_MODEL, messages=HELLO))
    with harness.recording() as tokens:
        assert tokens.count(**REQUEST).assert_baseline().source == "usage"
    service.drift = growth
    with harness.recording() as tokens:
        enable_option("refresh")
        tokens.count(**REQUEST)
    expectation = pytest.raises(AssertionError, match="Tokens grew") if growth else nullcontext()
    with harness.replaying() as tokens, expectation:
        assert tokens.count(**REQUEST).assert_baseline().source == "api"


@pytest.mark.parametrize("arguments", REFUSED_REQUESTS.values(), ids=REFUSED_REQUESTS)
def test_refresh_keeps_usage_if_the_endpoint_refuses(harness, service, add_usage, arguments):
    add_usage(arguments, 777)
    with harness.recording() as tokens:
        enable_option("refresh")
        assert tokens.count(**arguments) == 777
    assert service.requests
    with harness.replaying() as tokens:
        assert tokens.count(**arguments) == 777


@pytest.mark.parametrize("arguments", REFUSED_REQUESTS.values(), ids=REFUSED_REQUESTS)
def test_miss_or_refusal_is_estimated(harness, arguments):
    for context in (harness.replaying(), *harness.record_then_replay()):
        with estimating(context) as tokens:
            count = tokens.count(**arguments)
        assert (count.source, count.is_exact) == ("estimate", False)


def test_credential_error_is_not_estimated(harness, service):
    service.force(401)
    with pytest.raises(RecordingError, match="401"), estimating(harness.recording()) as tokens:
        tokens.count(**REQUEST)


def test_expected_refusal_is_not_estimated(harness):
    with (
        estimating(harness.recording(errors=True)) as tokens,
        pytest.raises(tokvcr.RequestError, match="refused"),
    ):
        tokens.count(**REFUSED_REQUESTS["retired model"])


def test_intercepted_count_gets_neither_usage_nor_an_estimate(harness, add_usage):
    add_usage(REQUEST, 777)
    with pytest.raises(tokvcr.FixtureMiss, match="imported usage"), estimating(harness.replaying()):
        anthropic.Anthropic(api_key="unused").messages.count_tokens(model=OLD_MODEL, messages=HELLO)


def test_changed_request_misses_or_is_anchored_on_usage(harness, add_usage):
    add_usage(REQUEST | {"system": repeat_word(200)}, 777)
    changed = REQUEST | {"system": repeat_word(200) + " Be brief."}
    with pytest.raises(tokvcr.FixtureMiss, match="777 tokens"), harness.replaying() as tokens:
        tokens.count(**changed)
    with estimating(harness.replaying()) as tokens:
        (count,) = watch_requests(tokens, changed)
        assert (count.source, 777 < count < 790) == ("estimate", True)
        assert count.on(OLD_MODEL) == count
        with pytest.raises(AssertionError, match=r"\(estimate\)"):
            count.assert_within(10)


def test_cost_includes_cache_and_output_tokens(harness, add_usage):
    cached = REQUEST | {"cache_control": {"type": "ephemeral"}}
    # The recorded cache usage depends on earlier traffic, and is ignored.
    add_usage(cached, 10_000, output=200, cache_read=6000, cache_write=3000)
    add_usage(REQUEST, 500)
    with harness.replaying() as tokens:
        sent = watch_requests(tokens, cached, cached, REQUEST)
    # USD per million tokens: input 3, cache write 3.75, cache read 0.30, output 15.
    expected = Decimal(500 * 3 + 37_500 + 3000 + 400 * 15) / 1_000_000
    assert (sent.cost(), sent.cost(calls=1000)) == (expected, expected * 1000)


def test_watched_baseline_fails_on_another_request(harness, add_usage):
    add_usage(REQUEST, 500)
    with harness.recording() as tokens:
        watch_requests(tokens, REQUEST).assert_baseline()
    with harness.replaying() as tokens:
        watch_requests(tokens, REQUEST).assert_baseline()
    with pytest.raises(AssertionError, match="1,000"), harness.replaying() as tokens:
        watch_requests(tokens, REQUEST, REQUEST).assert_baseline()


def test_breakdown_of_usage_is_estimated(harness, add_usage):
    add_usage(CACHED_REQUEST, 777)
    with harness.replaying() as tokens:
        parts = tokens.count(**CACHED_REQUEST).breakdown()
    assert (parts.source, sum(parts.values()), parts["system"] > 0) == ("estimate", 777, True)


def test_cache_checks_use_the_recorded_cache_tokens(harness, add_usage):
    uncached = CACHED_REQUEST | {"messages": [build_user_message("Bye")]}
    add_usage(CACHED_REQUEST, 5000, cache_write=4990)
    add_usage(uncached, 5000)
    with harness.replaying() as tokens:
        count = tokens.count(**uncached).assert_same_prefix(tokens.count(**CACHED_REQUEST).assert_cacheable())
        with pytest.raises(AssertionError, match="no cache read or write"):
            count.assert_cacheable()


def test_usage_on_another_model(harness, add_usage):
    image_request = REFUSED_REQUESTS["url image"]
    add_usage(REQUEST, 777)
    add_usage(image_request, 777)
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(**REQUEST).on(NEW_MODEL)
            with pytest.raises(tokvcr.RequestError, match="covers only the recorded model"):
                tokens.count(**image_request).on(NEW_MODEL)
        assert (count, count.source) == (compute_fake_count(model=NEW_MODEL, messages=HELLO), "api")


def test_sdk_objects_match_usage(harness, add_usage):
    block = {"type": "text", "text": "Hello"}
    add_usage(REQUEST | {"messages": [build_user_message(block)]}, 777)
    messages = [{"role": "user", "content": [anthropic.types.TextBlock(**block)]}]
    with harness.replaying() as tokens:
        assert tokens.count(**REQUEST | {"messages": messages}) == 777


def test_accepted_estimate_passes_in_another_month(harness):
    with estimating(harness.replaying()) as tokens:
        enable_option("accept")
        accepted = tokens.count(**REQUEST, system="Today is June 12, 2027.").assert_baseline()
    with estimating(harness.replaying()) as tokens:
        count = tokens.count(**REQUEST, system="Today is May 12, 2027.").assert_baseline()
    assert get_request_id(count) == get_request_id(accepted)
