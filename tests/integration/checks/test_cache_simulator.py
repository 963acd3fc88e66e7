import datetime
from decimal import Decimal

import anthropic
import boto3
import pytest

import tokvcr
from tests.support.builders import (
    build_assistant_message,
    build_text_block,
    build_tool,
    build_tool_result,
    build_tool_use,
    build_user_message,
    repeat_word,
)
from tests.support.paths import RECORDINGS
from tests.support.samples import CACHE_CONTROL, HAIKU, HELLO, OLD_MODEL, THINKING_BLOCK
from tokvcr.checks.timestamps import find_current_time

ONE_HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LONG_TEXT = repeat_word(5000)
CACHED_SYSTEM = [build_text_block(LONG_TEXT, **CACHE_CONTROL)]


def estimate_request(**request):
    return tokvcr.estimate(**{"model": OLD_MODEL, "messages": HELLO} | request)


def estimate_blocks(block_count, *breakpoints):
    blocks = [
        build_text_block(f"Block {index}.", **CACHE_CONTROL if index in breakpoints else {})
        for index in range(block_count)
    ]
    return estimate_request(system=LONG_TEXT, messages=[build_user_message(*blocks)])


def watch_requests(tokens, *requests):
    client = anthropic.Anthropic()
    with tokens.watch() as sent:
        for request in requests:
            client.messages.create(**{"model": OLD_MODEL, "max_tokens": 10, "messages": HELLO} | request)
    return sent


def assert_cache_lost(first, second, message):
    with pytest.raises(AssertionError, match=message):
        second.assert_same_prefix(first)
    written, read = tokvcr.simulate_cache([first, second])
    assert read.read_tokens < written.write_tokens


def test_automatic_caching_reads_the_previous_request():
    history = [*HELLO, build_assistant_message("Hi."), build_user_message("More")]
    first, second = (
        estimate_request(system=LONG_TEXT, messages=messages, **CACHE_CONTROL)
        for messages in (HELLO, history)
    )
    assert tokvcr.simulate_cache([first, second, second]) == [
        (0, first, 0, 0),
        (first, second - first, 0, 0),
        (second, 0, 0, 0),
    ]


def test_content_after_the_breakpoint_is_uncached():
    counts = [
        estimate_request(tools=[build_tool("a")], system=CACHED_SYSTEM, messages=[build_user_message(text)])
        for text in (LONG_TEXT, "Hello")
    ]
    first, second = tokvcr.simulate_cache(counts)
    assert first.write_tokens == pytest.approx(counts[1], rel=0.05)
    assert (second.read_tokens, second.write_tokens) == (min(first.write_tokens, counts[1]), 0)
    assert [sum(first[:3]), sum(second[:3])] == counts


def test_prefix_under_the_minimum_is_not_cached():
    count = estimate_request(
        system=[build_text_block("Be brief.", **CACHE_CONTROL)], messages=[build_user_message(LONG_TEXT)]
    )
    assert tokvcr.simulate_cache([count, count]) == [(0, 0, count, 0)] * 2


def test_each_model_has_its_own_cache():
    counts = [estimate_request(model=model, system=CACHED_SYSTEM) for model in (OLD_MODEL, HAIKU, OLD_MODEL)]
    assert [result.read_tokens > 0 for result in tokvcr.simulate_cache(counts)] == [False, False, True]


def test_simulate_cache_rejects_other_types():
    with pytest.raises(TypeError, match=r"counts\[0\] must be a Count, not int"):
        tokvcr.simulate_cache([5])


@pytest.mark.parametrize("breakpoints", [(20,), (1, 32)])
def test_breakpoint_within_the_lookback_reads_the_cache(breakpoints):
    first, second = estimate_blocks(2, 1), estimate_blocks(33, *breakpoints)
    second.assert_same_prefix(first)
    assert tokvcr.simulate_cache([first, second])[1].read_tokens == first


@pytest.mark.parametrize(
    ("breakpoints", "message"),
    [
        ((21,), "20 blocks later"),
        ((32,), "31 blocks later"),
        ((0,), "precedes it"),
        ((), "no cache breakpoint"),
    ],
)
def test_breakpoint_outside_the_lookback_loses_the_cache(breakpoints, message):
    assert_cache_lost(estimate_blocks(2, 1), estimate_blocks(33, *breakpoints), message)


@pytest.mark.parametrize(
    "output_config",
    [
        {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        {"task_budget": {"type": "tokens", "total": 50_000}},
    ],
)
def test_output_config_change_loses_the_cache(output_config):
    second = estimate_request(system=CACHED_SYSTEM, output_config=output_config)
    assert_cache_lost(estimate_request(system=CACHED_SYSTEM), second, next(iter(output_config)))


def test_converse_effort_change_loses_the_cache(recording_tokens):
    client = boto3.client("bedrock-runtime")
    messages = [build_user_message({"text": LONG_TEXT}, {"cachePoint": {"type": "default"}})]
    with recording_tokens.watch() as sent:
        for effort in ("low", "low", "high"):
            client.converse(
                modelId=f"us.anthropic.{OLD_MODEL}", messages=messages, outputConfig={"effort": effort}
            )
    sent[1].assert_same_prefix(sent[0])
    assert_cache_lost(sent[1], sent[2], "effort")


def test_user_turn_strips_thinking_only_on_older_models():
    tool_loop = [
        build_user_message(LONG_TEXT),
        build_assistant_message(THINKING_BLOCK, build_tool_use("call")),
        build_user_message(build_tool_result("call")),
    ]
    next_turn = [*tool_loop, build_assistant_message("Done."), build_user_message("More")]
    first, second, haiku_first, haiku_second = (
        estimate_request(model=model, messages=messages, **CACHE_CONTROL)
        for model in (OLD_MODEL, HAIKU)
        for messages in (tool_loop, next_turn)
    )
    second.assert_same_prefix(first)
    assert_cache_lost(haiku_first, haiku_second, r"messages\[1\].content\[0\]: a new user turn removes")
    options = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}
    first, second = (
        estimate_request(model=HAIKU, messages=messages, **options, **CACHE_CONTROL)
        for messages in (tool_loop, next_turn)
    )
    second.assert_same_prefix(first)


def test_default_tool_choice_keeps_the_cache():
    request = {"tools": [build_tool("a")], **CACHE_CONTROL}
    estimate_request(**request, tool_choice={"type": "auto"}).assert_same_prefix(estimate_request(**request))


@pytest.mark.parametrize("time_format", ["%H:%M:%S", "%H:%M", "%I:%M %p"])
def test_time_of_day_apart_from_the_date_fails(time_format):
    now = datetime.datetime.now()
    text = f"Today is {now:%Y-%m-%d}. Be brief. The time is {now:{time_format}}."
    count = estimate_request(system=[build_text_block(text, **CACHE_CONTROL)])
    with pytest.raises(AssertionError, match="changes with the clock"):
        count.assert_same_prefix(count)


@pytest.mark.parametrize("time_format", ["%m/%d/%Y %H:%M", "%Y%m%d_%H%M%S", "%B %d, %Y at %H:%M"])
def test_current_timestamp_is_found_in_other_formats(time_format):
    assert find_current_time(f"It is {datetime.datetime.now():{time_format}}.")


def test_fixed_times_are_not_clock_values():
    now = datetime.datetime.now()
    assert find_current_time(f"We open at {now:%H}:00. Founded 2020-01-01T{now:%H:%M:%S}.") is None
    assert find_current_time(f"Today is {now:%Y-%m-%d}.") is None


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        ({"system": CACHED_SYSTEM * 4, **CACHE_CONTROL}, "4 cache breakpoints and a top-level"),
        (
            {"system": [*CACHED_SYSTEM, build_text_block("More", **ONE_HOUR)]},
            r"ttl='1h' at system\[1\] after",
        ),
        ({"system": CACHED_SYSTEM, **ONE_HOUR}, "ttl='1h' at the top-level cache_control after"),
        (
            {"messages": [build_user_message(build_text_block(LONG_TEXT, **ONE_HOUR))], **CACHE_CONTROL},
            "conflicts",
        ),
        (
            {
                "system": LONG_TEXT,
                "backend": "bedrock",
                "model": f"us.anthropic.{OLD_MODEL}",
                **CACHE_CONTROL,
            },
            "Bedrock does not support",
        ),
    ],
)
def test_rejected_breakpoints_are_not_cacheable(request_fields, message):
    count = estimate_request(**request_fields)
    with pytest.raises(AssertionError, match=message):
        count.assert_cacheable()
    assert tokvcr.simulate_cache([count]) == [(0, 0, count, 0)]


def test_only_a_leading_billing_header_is_ignored():
    headers = [build_text_block(f"x-anthropic-billing-header: cch={value};") for value in "ab"]
    first, second = (estimate_request(system=[header, *CACHED_SYSTEM]) for header in headers)
    second.assert_same_prefix(first)
    assert tokvcr.simulate_cache([first, second])[1].read_tokens > 0
    first, second = (estimate_request(system=[*CACHED_SYSTEM, header], **CACHE_CONTROL) for header in headers)
    with pytest.raises(AssertionError, match="lost at the system layer"):
        second.assert_same_prefix(first)


def test_hit_rate(recording_tokens):
    request = {"system": LONG_TEXT, **CACHE_CONTROL}
    sent = watch_requests(recording_tokens, request, request).assert_cache_hit_rate("50%")
    with pytest.raises(AssertionError, match=r"is 50(\.0)?%, under the minimum of 51%"):
        sent.assert_cache_hit_rate("51%")
    for minimum in (80, 0.8, "80", "101%"):
        with pytest.raises(ValueError, match=f"minimum={minimum!r} is not a hit rate"):
            sent.assert_cache_hit_rate(minimum)
    sent = watch_requests(recording_tokens, request, request | {"system": f"Changed {LONG_TEXT}"})
    with pytest.raises(AssertionError, match=r"(?s)Request 2, after request 1: .* system layer.*Changed"):
        sent.assert_cache_hit_rate("1%")


def test_cost_prices_each_ttl(recording_tokens):
    messages = [build_user_message(LONG_TEXT)]
    request = {"system": [build_text_block(LONG_TEXT, **ONE_HOUR)], "messages": messages, **CACHE_CONTROL}
    sent = watch_requests(recording_tokens, request, request)
    sent[0].assert_cacheable()
    total, one_hour_tokens = sent[0], tokvcr.simulate_cache(sent)[0].one_hour_write_tokens
    assert one_hour_tokens == pytest.approx(total / 2, rel=0.05)
    # USD per million tokens: 1-hour write 6, 5-minute write 3.75, read 0.30.
    expected = one_hour_tokens * 6 + (total - one_hour_tokens) * Decimal("3.75") + total * Decimal("0.3")
    assert sent.cost() == expected / 1_000_000


@pytest.mark.skipif(not RECORDINGS.exists(), reason="needs the real recordings")
def test_predicted_reads_match_recordings():
    from benchmarks.cache_simulator import MAX_ERROR, group_predictions

    for name, predictions in group_predictions(RECORDINGS).items():
        accurate_count = sum(prediction.error <= MAX_ERROR for prediction in predictions)
        assert accurate_count / len(predictions) >= 0.95, name
