"""`Count` as a number, and its budgets, windows and cost."""

import copy
import json
import pickle
from decimal import Decimal

import pytest

import tokvcr
from tests.support.builders import (
    build_text_block,
    build_tool,
    build_user_message,
    repeat_word,
)
from tests.support.fake_server import compute_fake_count
from tests.support.samples import (
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    URL_IMAGE,
)


def count_sized(tokens, size, model=OLD_MODEL, **request):
    count = tokens.count(model=model, messages=[build_user_message(repeat_word(size - 7))], **request)
    assert count == size
    return count


def test_count_is_an_int(recording_tokens):
    count = count_sized(recording_tokens, 1200)
    assert isinstance(count, tokvcr.Count)
    assert (count.model, count.backend, count.source) == (OLD_MODEL, "direct", "api")
    assert (count + 1, count // 7, -count, {1200: "found"}[count]) == (1201, 171, -1200, "found")
    assert (str(count), f"{count}", f"{count:,}", json.dumps([count])) == ("1200", "1200", "1,200", "[1200]")
    assert pickle.loads(pickle.dumps(count)) == 1200
    assert copy.deepcopy([count])[0].model == OLD_MODEL
    assert repr(count) == f"Count(1200, model='{OLD_MODEL}', backend='direct', source='api')"


@pytest.mark.parametrize("budget", [1200, "1.2k", "1,200 tokens", "0.12%", tokvcr.Budget.parse("1200")])
def test_budget_boundary_is_exact(recording_tokens, budget):
    count = count_sized(recording_tokens, 1200)
    assert count.assert_within(budget) is count
    with pytest.raises(AssertionError, match=r"1,201 tokens is 1 over the budget of 1,200"):
        count_sized(recording_tokens, 1201).assert_within(budget)


def test_ambiguous_budget_raises_value_error(recording_tokens):
    with pytest.raises(ValueError, match="separators are ambiguous"):
        count_sized(recording_tokens, 10).assert_within("1,5k")


def test_assert_fits_includes_reserved_output(recording_tokens):
    count_sized(recording_tokens, 140_000, HAIKU, max_tokens=60_000).assert_fits()
    count = count_sized(recording_tokens, 140_000, HAIKU, max_tokens=60_001)
    with pytest.raises(AssertionError, match="60,001 reserved for output, is 1 over the window of 200,000"):
        count.assert_fits()
    count.assert_fits(reserve=0).assert_fits("60k").assert_fits("30%")
    with pytest.raises(AssertionError, match="is 140,000 over the window"):
        count.assert_fits("100%")


@pytest.mark.parametrize(
    ("check", "setting"),
    [
        (lambda count: count.assert_fits(), "window = ..."),
        (lambda count: count.assert_within("50%"), "window = ..."),
        (lambda count: count.cost(), "input_price = ..."),
    ],
)
def test_unknown_window_or_price_fails_until_configured(harness, service, check, setting):
    service.deployments["chat"] = OLD_MODEL
    with harness.recording() as tokens:
        count = count_sized(tokens, 10, "chat", backend="foundry").assert_within(10)
        with pytest.raises(AssertionError, match=r"\[tool.tokvcr.models\]\n  \"chat\" = ") as failure:
            check(count)
        assert setting in str(failure.value)

    harness.project.write_settings(models={"chat": {"window": 20, "input_price": 3}})
    with harness.replaying() as tokens:
        assert check(count_sized(tokens, 10, "chat", backend="foundry")) in (10, Decimal("0.00003"))


def test_cost_of_single_and_cached_calls(recording_tokens):
    count = count_sized(recording_tokens, 2000)
    assert count.cost() == Decimal("0.006")
    # A call pays 500 tokens at $3 and 100 at $15. The other 1,500 are written at $3.75 or read at $0.30.
    month = count.cost(calls=1000, output_tokens=100, cached_share=0.75, cache_writes=10)
    assert month == Decimal("1.5") + Decimal("1.5") + Decimal("0.05625") + Decimal("0.4455")
    assert count.on(NEW_MODEL).cost() == Decimal("0.0052")


def test_bedrock_profile_is_priced_as_written(harness, service):
    profile = service.add_profile(f"anthropic.{OLD_MODEL}")
    for context in harness.record_then_replay():
        with context as tokens:
            models = (f"global.anthropic.{OLD_MODEL}", f"us.anthropic.{OLD_MODEL}", profile)
            prices = [count_sized(tokens, 1000, model, backend="bedrock").cost() for model in models]
        assert prices == [Decimal("0.003"), Decimal("0.0033"), Decimal("0.0033")]


def test_model_name_is_converted_to_a_bedrock_id(recording_tokens, service):
    assert count_sized(recording_tokens, 10, HAIKU, backend="bedrock").model == HAIKU
    assert service.counts[0].model == "anthropic.claude-haiku-4-5-20251001-v1:0"


def test_failed_budget_shows_estimated_parts_until_a_breakdown_is_recorded(harness, service):
    request = {
        "model": OLD_MODEL,
        "system": repeat_word(2000),
        "tools": [build_tool("weather", repeat_word(900))],
        "messages": HELLO,
    }

    def get_failure_lines(tokens):
        with pytest.raises(AssertionError) as failed:
            tokens.count(**request).assert_within(100)
        return str(failed.value).splitlines()[1:]

    with harness.recording() as tokens:
        heading, first, second, *_ = get_failure_lines(tokens)
        assert len(service.counts) == 1
        assert "(estimated by text features; record .breakdown()" in heading
        assert [line.split()[1] for line in (first, second)] == ["system", "tool:weather"]
        assert first.split()[0].startswith("~")
        tokens.count(**request).breakdown()
    with harness.replaying() as tokens:
        assert get_failure_lines(tokens)[:2] == ["Largest parts:", "  2,000  system"]


def test_failed_budget_attributes_the_unestimated_tokens_to_the_pdf(recording_tokens):
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjQK"}
    count = recording_tokens.count(
        model=OLD_MODEL, messages=[build_user_message({"type": "document", "source": source})]
    )
    with pytest.raises(AssertionError, match=r"text features; record .breakdown\(\).*\n  ~85  message:0"):
        count.assert_within(1)


class TestEstimate:
    def test_reads_and_writes_no_fixture(self, harness):
        with harness.replaying() as tokens:
            count = tokvcr.estimate(
                model=OLD_MODEL, messages=[build_user_message("Hello, world")], max_tokens=50, temperature=0
            )
            assert tokens.calls == []
        assert (count.model, count.backend, count.source) == (OLD_MODEL, "direct", "estimate")
        assert 8 <= count <= 12
        assert harness.project.read_files() == {}

    def test_uses_the_configured_model_and_aliases(self, harness):
        harness.project.write_settings(model="chat", backend="foundry", models={"chat": NEW_MODEL})
        request = {"system": repeat_word(500), "tools": [build_tool("weather")], "messages": HELLO}
        with harness.replaying():
            count = tokvcr.estimate(**request)
            assert (count.model, count.backend) == ("chat", "foundry")
            assert (
                count
                == tokvcr.estimate(model=NEW_MODEL, **request)
                != tokvcr.estimate(model=OLD_MODEL, **request)
            )

    def test_derived_counts_are_estimates(self, harness):
        request = {"system": "Summarise the quarterly report. " * 200, "messages": HELLO}
        with harness.replaying():
            count = tokvcr.estimate(model=OLD_MODEL, **request)
            assert sum(count.breakdown().values()) == count
            assert (count.on(NEW_MODEL), count.on(NEW_MODEL).source) == (
                tokvcr.estimate(model=NEW_MODEL, **request),
                "estimate",
            )
            with pytest.raises(
                AssertionError, match=r"tokens \(estimate\) is .*\nLargest parts \(estimated by [\w ]+\):"
            ):
                count.assert_within(10)
            with pytest.raises(AssertionError, match="over the window"):
                tokvcr.estimate(model=HAIKU, **request).assert_fits(200_000)

    def test_sends_no_request_while_recording(self, recording_tokens, service):
        assert tokvcr.estimate(model=OLD_MODEL, messages=HELLO) > 0
        assert service.requests == []
        assert recording_tokens.count(model=OLD_MODEL, messages=HELLO) == compute_fake_count(
            model=OLD_MODEL, messages=HELLO
        )

    def test_error_names_a_block_of_unknown_size(self):
        with pytest.raises(tokvcr.RequestError, match=r"messages\[0\].content\[1\] is a URL"):
            tokvcr.estimate(
                model=OLD_MODEL, messages=[build_user_message(build_text_block("What is this?"), URL_IMAGE)]
            )
