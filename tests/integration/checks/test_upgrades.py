"""`Count.on` and `assert_upgrade`."""

import boto3
import pytest

import tokvcr
from tests.support.builders import (
    build_assistant_message,
    build_text_block,
    build_user_message,
    repeat_word,
)
from tests.support.fake_server import compute_fake_count
from tests.support.samples import (
    CACHE_CONTROL,
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    THINKING_BLOCK,
)


def test_max_growth_boundary_is_exact(harness):
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(
                model=OLD_MODEL, messages=[build_user_message(repeat_word(993))]
            ).assert_within(1100)
            assert (count.on(NEW_MODEL), count.on(NEW_MODEL).model, tokens.calls) == (1300, NEW_MODEL, [1000])
            count.assert_upgrade(NEW_MODEL, "30%").assert_upgrade(NEW_MODEL, 300)
            with pytest.raises(AssertionError, match=r"1,000 -> 1,300 .*\n  over the budget of 1,100"):
                count.assert_upgrade(NEW_MODEL, 299)


def test_failure_lists_thinking_and_effort_translations(recording_tokens, service):
    options = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}, "max_tokens": 4000}
    count = recording_tokens.count(
        model=OLD_MODEL,
        system=[build_text_block(repeat_word(2000), **CACHE_CONTROL)],
        messages=HELLO,
        **options,
    )
    with pytest.raises(AssertionError) as failure:
        count.assert_upgrade("claude-opus-4-5", 0)
    assert [line.strip() for line in str(failure.value).splitlines()[1:]] == [
        "prefix to system[0] falls under the cache minimum of 4,096",
        "thinking adaptive changed to enabled with a budget of 3,999",
        "effort max lowered to high",
    ]
    assert service.counts[1].body["output_config"] == {"effort": "high"}


@pytest.mark.parametrize(("old", "new"), [(OLD_MODEL, NEW_MODEL), (NEW_MODEL, HAIKU)])
def test_added_thinking_does_not_change_the_prompt_digest(harness, old, new):
    request = {
        "max_tokens": 500,
        "messages": [
            *HELLO,
            build_assistant_message(THINKING_BLOCK, build_text_block(repeat_word(200))),
            build_user_message("More"),
        ],
    }
    with harness.recording() as tokens:
        count = tokens.count(model=old, **request)
        upgraded = count.on(new)
    with harness.replaying() as tokens:
        switched = tokens.count(model=new, **request)
    assert (switched, switched._entry.measurement.prompt, upgraded._entry.measurement.notes) == (
        upgraded,
        count._entry.measurement.prompt,
        (),
    )


def test_converse_request_rerouted_to_mantle_reports_a_model_change(harness, connected):
    def count_converse(tokens, model):
        with tokens.watch() as sent:
            boto3.client("bedrock-runtime").converse(
                modelId=f"us.anthropic.{model}", messages=[build_user_message({"text": "Hi"})]
            )
        return sent[0]

    with harness.recording() as tokens:
        assert count_converse(tokens, OLD_MODEL).assert_baseline().on(NEW_MODEL) == compute_fake_count(
            model=NEW_MODEL, messages=[build_user_message("Hi")]
        )
    with harness.replaying() as tokens, pytest.raises(AssertionError, match="Cause: the model changed"):
        count_converse(tokens, NEW_MODEL).assert_baseline()


@pytest.mark.parametrize("model", ["", None])
def test_on_rejects_an_empty_model(recording_tokens, model):
    with pytest.raises(tokvcr.RequestError, match="is not a model name"):
        recording_tokens.count(model=OLD_MODEL, messages=HELLO).on(model)
