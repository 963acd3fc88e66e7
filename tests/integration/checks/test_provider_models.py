"""Limits, cost and upgrades of OpenAI and Gemini requests."""

from decimal import Decimal

import pytest

import tokvcr
from tests.support.fake_server import compute_fake_count
from tests.support.samples import HELLO, OLD_MODEL

GPT = {"backend": "openai", "model": "gpt-5", "input": "Hello"}
CHAT = {"backend": "openai", "model": "gpt-5", "messages": HELLO}
GEMINI = {"backend": "gemini", "model": "gemini-2.5-flash", "contents": "Hello"}


@pytest.fixture
def count_exactly(recording_tokens, service):
    """Return a function that gives a request any count, without sending a body of that size."""

    def count(token_count, request, **arguments):
        # Distinct text gives each count its own fixture.
        text = f"Hello {token_count}"
        if request["backend"] == "openai":
            arguments["input"], expected = text, compute_fake_count(model="gpt-5", input=text)
        else:
            arguments["contents"] = [{"role": "user", "parts": [{"text": text}]}]
            expected = compute_fake_count(model="gemini-2.5-flash", contents=arguments["contents"])
        service.drift = token_count - expected
        result = recording_tokens.count(**request | arguments)
        assert result == token_count
        return result

    return count


def test_openai_input_limit_is_below_the_window(count_exactly):
    count_exactly(272_000, GPT, max_output_tokens=128_000).assert_fits().assert_within("68%")
    with pytest.raises(AssertionError, match="272,001 tokens is 1 over the input limit of 272,000"):
        count_exactly(272_001, GPT).assert_fits()


def test_openai_window_includes_output(count_exactly):
    count_exactly(120_000, GPT, model="gpt-4o", max_output_tokens=8000).assert_fits()
    with pytest.raises(AssertionError, match="8,001 reserved for output, is 1 over the window of 128,000"):
        count_exactly(120_000, GPT, model="gpt-4o", max_output_tokens=8001).assert_fits()


def test_gemini_window_excludes_output(count_exactly):
    count = count_exactly(1_048_576, GEMINI, config={"max_output_tokens": 65_536}).assert_fits()
    with pytest.raises(AssertionError, match="with 1 reserved for output, is 1 over"):
        count.assert_fits(reserve=1)
    with pytest.raises(AssertionError, match="1,048,577 tokens is 1 over the window of 1,048,576"):
        count_exactly(1_048_577, GEMINI).assert_fits()


def build_thinking(**thinking):
    return {"config": {"thinking_config": thinking}}


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        (GPT | {"max_output_tokens": 128_001}, "max_output_tokens=128,001 exceeds"),
        (CHAT | {"max_completion_tokens": 128_001}, "max_completion_tokens=128,001 exceeds"),
        (
            GPT | {"reasoning": {"effort": "none"}},
            "effort='none' is rejected by gpt-5, which accepts minimal",
        ),
        (GPT | {"temperature": 0.2}, "temperature=0.2 is rejected by gpt-5 with reasoning on"),
        (GPT | {"model": "gpt-5.4", "temperature": 0.2}, None),
        (GPT | {"model": "gpt-4.1", "temperature": 0.2}, None),
        (GPT | {"model": "gpt-9"}, "context window of gpt-9 is not known"),
        (GEMINI | {"config": {"max_output_tokens": 65_537}}, "maxOutputTokens=65,537 exceeds"),
        (GEMINI | build_thinking(thinking_level="low"), "thinkingLevel='LOW' is rejected"),
        (GEMINI | build_thinking(thinking_budget=0), None),
        (GEMINI | build_thinking(thinking_budget=0) | {"model": "gemini-2.5-pro"}, "range of 128 to 32,768"),
        (GEMINI | build_thinking(thinking_budget=1, thinking_level="low"), "cannot both be set"),
    ],
)
def test_rejected_parameters(recording_tokens, request_fields, message):
    count = recording_tokens.count(**request_fields)
    if message is None:
        assert count.assert_fits() is count
    else:
        with pytest.raises(AssertionError, match=message):
            count.assert_fits()


def test_cost_has_cached_input_and_tiers(count_exactly):
    count = count_exactly(100_000, GPT, model="gpt-5.4")
    assert count.cost(output_tokens=1000) == Decimal("0.265")
    assert count.cost(calls=2, cached_share=1) == Decimal("0.275")
    assert count_exactly(300_000, GPT, model="gpt-5.4").cost(output_tokens=1000) == Decimal("1.5225")
    for arguments in ({"cache_ttl": "1h"}, {"inference_geo": "us"}):
        with pytest.raises(ValueError, match="has no price on the openai backend"):
            count.cost(**arguments)
    with pytest.raises(AssertionError, match="price of gpt-9 is not known"):
        count_exactly(10, GPT, model="gpt-9").cost()


def test_vertex_keeps_the_price_of_a_rerouted_model(count_exactly):
    costs = [
        count_exactly(300_000, GEMINI, model="gemini-2.5-pro", backend=backend).cost()
        for backend in ("gemini", "vertex-gemini")
    ]
    assert costs == [Decimal("0.45"), Decimal("0.75")]


def test_watched_cost_needs_no_cache_breakpoints(recording_tokens):
    import openai

    with recording_tokens.watch() as sent, openai.OpenAI() as client:
        client.responses.create(model="gpt-5", input="Hello")
    assert sent.cost(calls=1_000_000) == sent[0] * Decimal("1.25")


@pytest.mark.parametrize(
    ("request_fields", "model", "expected", "note"),
    [
        (
            GPT | {"reasoning": {"effort": "minimal"}},
            "gpt-5.4",
            {"effort": "none"},
            "minimal lowered to none",
        ),
        (
            GPT | {"reasoning": {"effort": "minimal"}},
            "gpt-6-astra",
            {"effort": "low"},
            "minimal raised to low",
        ),
        (GPT | {"reasoning": {"effort": "low"}}, "gpt-4.1", None, "reasoning.effort low dropped"),
        (GPT | {"reasoning": {"effort": "max"}}, "gpt-9", {"effort": "max"}, None),
        (CHAT | {"reasoning_effort": "max"}, "gpt-6-sol", {"effort": "xhigh"}, "max lowered to xhigh"),
        (GEMINI | build_thinking(thinking_budget=0), "gemini-3.5-flash", "MINIMAL", "0 changed to"),
        (GEMINI | build_thinking(thinking_budget=0), "gemini-3.8-flash", "LOW", "thinkingLevel low"),
        (GEMINI | build_thinking(thinking_budget=1025), "gemini-3.8-flash", "MEDIUM", "1,025 changed"),
        (GEMINI | build_thinking(thinking_budget=-1), "gemini-3.8-flash", None, "-1 dropped"),
        (GEMINI | build_thinking(thinking_budget=0), "gemini-2.5-pro", 128, "0 raised to 128"),
        (GEMINI | build_thinking(thinking_budget=30_000), "gemini-2.5-flash-lite", 24_576, "lowered"),
        (GEMINI | build_thinking(thinking_level="medium"), "gemini-2.5-pro", 8192, "thinkingBudget 8,192"),
        (GEMINI | build_thinking(thinking_level="minimal"), "gemini-3.8-flash", "LOW", "raised to low"),
        (GEMINI | build_thinking(thinking_level="low"), "gemini-2.0-flash", None, "does not think"),
        (GEMINI | build_thinking(thinking_level="low"), "gemini-9", "LOW", None),
    ],
)
def test_effort_is_mapped_to_the_new_model(recording_tokens, service, request_fields, model, expected, note):
    notes = recording_tokens.count(**request_fields).on(model)._entry.measurement.notes
    call = service.counts[-1]
    if request_fields["backend"] == "openai":
        sent = call.body.get("reasoning")
    else:
        config = call.body.get("generateContentRequest", {}).get("generationConfig", {})
        (sent,) = config.get("thinkingConfig", {"": None}).values()
    assert (call.model, sent) == (model, expected)
    assert [note in text for text in notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("request_fields", "model"),
    [
        (GPT, OLD_MODEL),
        (GEMINI, "openai/gpt-5"),
        ({"model": OLD_MODEL, "messages": HELLO}, "gemini-3.8-flash"),
    ],
)
def test_request_cannot_move_to_another_provider(recording_tokens, service, request_fields, model):
    count = recording_tokens.count(**request_fields)
    for move in (count.on, lambda model: count.assert_upgrade(model, "10%")):
        with pytest.raises(tokvcr.RequestError, match=f"model='{model}' is from another provider"):
            move(model)
    assert len(service.counts) == 1


def test_upgrade_fails_on_a_rejected_parameter(recording_tokens):
    count = recording_tokens.count(**GPT | {"model": "gpt-4.1", "temperature": 0.2})
    count.assert_upgrade("gpt-5.4", "0%")
    with pytest.raises(AssertionError, match=r"temperature=0\.2 is rejected by gpt-6-sol"):
        count.assert_upgrade("gpt-6-sol", "0%")
