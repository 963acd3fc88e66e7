"""Parameters that do not change the count, but decide whether the request is valid and what it costs."""

from decimal import Decimal

import boto3
import pytest

import tokvcr
from tests.support.builders import (
    build_assistant_message,
    build_text_block,
    build_tool,
    build_user_message,
    repeat_word,
)
from tests.support.samples import (
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
)

OPUS = "claude-opus-4-7"
BUDGET = {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize("backend", ["direct", "bedrock"])
@pytest.mark.parametrize(
    ("model", "parameters", "message"),
    [
        (HAIKU, {"max_tokens": 100_000}, "max_tokens=100,000 exceeds the output limit of 64,000"),
        (OPUS, {"temperature": 0}, "temperature=0 is rejected"),
        (NEW_MODEL, {"extra_body": {"top_k": 5, "top_p": 0.5}}, "top_p=0.5 is rejected.*top_k=5"),
        (OLD_MODEL, {"temperature": 0.5, "top_p": 0.5}, "temperature and top_p"),
        (OLD_MODEL, {"temperature": 0.5, "thinking": BUDGET}, "temperature=0.5 is rejected with thinking"),
        (HAIKU, {"inference_geo": "us"}, "inference_geo='us'"),
        (NEW_MODEL, {"tools": [build_tool("a")], "tool_choice": {"type": "any"}}, "tool_choice"),
    ],
)
def test_assert_fits_names_a_rejected_parameter(recording_tokens, backend, model, parameters, message):
    for count_tokens in (recording_tokens.count, tokvcr.estimate):
        count = count_tokens(model=model, backend=backend, messages=HELLO, **parameters)
        with pytest.raises(AssertionError, match=message):
            count.assert_fits()


def test_assert_fits_rejects_a_thinking_budget_above_max_tokens(recording_tokens):
    request = {"model": OLD_MODEL, "messages": HELLO, "thinking": BUDGET, "max_tokens": 2000}
    recording_tokens.count(**request, betas=["interleaved-thinking-2025-05-14"]).assert_fits()
    with pytest.raises(AssertionError, match=r"budget_tokens=2,000 must be less than max_tokens=2,000"):
        recording_tokens.count(**request).assert_fits()


def test_assert_fits_accepts_valid_parameters(recording_tokens):
    recording_tokens.count(model=HAIKU, messages=HELLO, max_tokens=64_000, temperature=0).assert_fits()
    recording_tokens.count(
        model=OPUS, messages=[*HELLO, build_assistant_message("Hi.")], temperature=1
    ).assert_fits()


@pytest.mark.parametrize(
    ("old", "new", "parameters", "message"),
    [
        (OLD_MODEL, OPUS, {"temperature": 0.2}, "temperature=0.2"),
        (OLD_MODEL, HAIKU, {"max_tokens": 100_000}, "max_tokens=100,000"),
        (HAIKU, OLD_MODEL, {"messages": [*HELLO, build_assistant_message("{")]}, "prefill"),
    ],
)
def test_upgrade_gate_names_a_rejected_parameter(harness, old, new, parameters, message):
    for context in harness.record_then_replay():
        with context as tokens:
            tokens.count(model=old, messages=HELLO).assert_upgrade(new, "100%")
            count = tokens.count(model=old, **{"messages": HELLO} | parameters).assert_fits()
            with pytest.raises(AssertionError, match=message):
                count.assert_upgrade(new, "100%")


def test_upgrade_gate_reads_converse_inference_config(recording_tokens):
    with recording_tokens.watch() as sent:
        boto3.client("bedrock-runtime").converse(
            modelId=f"us.anthropic.{OLD_MODEL}",
            messages=[build_user_message({"text": "Hi"})],
            inferenceConfig={"topP": 0.5},
        )
    with pytest.raises(AssertionError, match=r"top_p=0\.5"):
        sent[0].assert_upgrade(OPUS, "100%")


def test_mythos_preview_cache_minimum():
    assert tokvcr.model_info("claude-mythos-preview").cache_minimum == 2048


def test_us_inference_costs_ten_percent_more(recording_tokens):
    standard, in_us = (
        recording_tokens.count(model=OLD_MODEL, messages=HELLO, inference_geo=geo) for geo in ("global", "us")
    )
    options = {"calls": 10, "output_tokens": 100, "cached_share": 0.5}
    expected = standard.cost(**options) * Decimal("1.1")
    assert in_us.cost(**options) == standard.cost(**options, inference_geo="us") == expected
    assert in_us.on(NEW_MODEL).cost() == standard.on(NEW_MODEL).cost() * Decimal("1.1")


@pytest.mark.parametrize(("ttl", "multiplier"), [("5m", Decimal("1.25")), ("1h", 2)])
def test_cache_write_price_follows_the_ttl(recording_tokens, ttl, multiplier):
    control = {"type": "ephemeral", "ttl": ttl}
    for fields in (
        {"system": [build_text_block(repeat_word(9), cache_control=control)]},
        {"cache_control": control},
    ):
        count = recording_tokens.count(model=OLD_MODEL, messages=HELLO, **fields)
        assert count.cost(cached_share=1) == count.cost() * multiplier
        assert count.cost(cached_share=1, cache_ttl="1h") == count.cost() * 2


def test_fast_mode_is_priced_or_fails(recording_tokens):
    standard, fast = (
        recording_tokens.count(model="claude-opus-5", messages=HELLO, speed=speed)
        for speed in ("standard", "fast")
    )
    assert fast.cost() == standard.cost() * 2
    with pytest.raises(AssertionError, match="fast-mode price"):
        recording_tokens.count(model=OPUS, messages=HELLO, speed="fast").cost()


@pytest.mark.parametrize("argument", [{"cache_ttl": "2h"}, {"inference_geo": "mars"}])
def test_cost_rejects_invalid_options(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        tokvcr.estimate(model=OLD_MODEL, messages=HELLO).cost(**argument)
