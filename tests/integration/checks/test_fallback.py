"""The three tiers: the count endpoint, a one-token generation, and the estimate."""

import pytest

import tokvcr
from tests.support.builders import (
    build_assistant_message,
    build_text_block,
    build_user_message,
)
from tests.support.fake_server import compute_fake_count
from tests.support.samples import (
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    THINKING_BLOCK,
    URL_IMAGE,
    WEB_SEARCH,
)
from tokvcr.engine.recorder import Recorder

SEARCH_REQUEST = {"messages": HELLO, "tools": [WEB_SEARCH]}


def get_generations(service):
    return [call for call in service.requests if call.kind == "generate"]


def test_countable_request_stays_exact(recording_tokens, service):
    count = recording_tokens.count(model=NEW_MODEL, messages=HELLO, fallback=True)
    assert (count, count.source) == (compute_fake_count(model=NEW_MODEL, messages=HELLO), "api")
    assert get_generations(service) == []


def test_missing_count_is_searched_once_as_a_count_and_once_as_usage(recording_tokens, monkeypatch):
    usage_flags, find = [], Recorder.find

    def record_search(recorder, request, *args):
        usage_flags.append(request.is_usage)
        return find(recorder, request, *args)

    monkeypatch.setattr(Recorder, "find", record_search)
    count = recording_tokens.count(model=NEW_MODEL, messages=HELLO)
    assert count == compute_fake_count(model=NEW_MODEL, messages=HELLO)
    assert usage_flags == [False, True]


def test_fallback_is_disabled_by_default(recording_tokens, service):
    with pytest.raises(tokvcr.RequestError, match=r"tools\[0\], the server tool .* fallback=True"):
        recording_tokens.count(model=OLD_MODEL, **SEARCH_REQUEST)
    assert get_generations(service) == []


@pytest.mark.parametrize(
    ("backend", "model", "generates_on"),
    [
        ("direct", NEW_MODEL, HAIKU),
        ("foundry", NEW_MODEL, HAIKU),
        ("vertex", NEW_MODEL, f"{HAIKU}@20251001"),
        ("bedrock", f"eu.anthropic.{NEW_MODEL}", f"eu.anthropic.{HAIKU}-20251001-v1:0"),
    ],
)
def test_one_token_is_generated_on_haiku(harness, service, backend, model, generates_on):
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(
                model=model, backend=backend, fallback=True, max_tokens=900, **SEARCH_REQUEST
            )
        assert (count, count.source, count.model) == (
            compute_fake_count(model=HAIKU, **SEARCH_REQUEST),
            "fallback",
            model,
        )
    [generation] = get_generations(service)
    assert (generation.model, generation.body["max_tokens"]) == (generates_on, 1)


@pytest.mark.parametrize("name", [NEW_MODEL, "best"])
def test_fallback_accepts_a_model_name(harness, service, name):
    harness.project.write_settings(models={"best": NEW_MODEL})
    with harness.recording() as tokens:
        assert tokens.count(model=OLD_MODEL, fallback=name, **SEARCH_REQUEST) == compute_fake_count(
            model=NEW_MODEL, **SEARCH_REQUEST
        )


def test_cached_input_is_part_of_the_count(recording_tokens, service):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 40, "cache_read_input_tokens": 500}
    service.force(200, {"type": "message", "usage": usage | {"output_tokens": 1}}, kind="generate")
    assert (
        recording_tokens.count(model=OLD_MODEL, messages=[build_user_message(URL_IMAGE)], fallback=True)
        == 543
    )


def test_thinking_is_enabled_only_for_a_history_with_thinking_blocks(recording_tokens, service):
    options = {
        "model": NEW_MODEL,
        "fallback": True,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "max"},
    }
    history = [
        *HELLO,
        build_assistant_message(THINKING_BLOCK, build_text_block("Hi.")),
        build_user_message("Search for it."),
    ]
    for messages in (HELLO, history):
        assert recording_tokens.count(**options, tools=[WEB_SEARCH], messages=messages).source == "fallback"
    assert [call.body["max_tokens"] for call in get_generations(service)] == [1, 1025]


def test_generation_keeps_a_beta_that_vertex_rejects_for_counts(recording_tokens, service):
    recording_tokens.count(
        model=OLD_MODEL, backend="vertex", betas=["web-search-2025-03-05"], fallback=True, **SEARCH_REQUEST
    )
    assert get_generations(service)[0].betas == ["web-search-2025-03-05"]


@pytest.mark.parametrize("source", ["fallback", "estimate"])
def test_recorded_errors_select_the_same_tier_on_replay(harness, service, source):
    service.force(400, message="This cannot be counted.")
    service.force(400, message="Nor generated.", kind="generate", times=source == "estimate")
    estimate = tokvcr.estimate(model=NEW_MODEL, messages=HELLO)
    expected = estimate if source == "estimate" else compute_fake_count(model=HAIKU, messages=HELLO)
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(model=NEW_MODEL, messages=HELLO, fallback=True)
        assert (count, count.source) == (expected, source)
    stored = {fixture["input_tokens"] for fixture in harness.project.read_fixtures()}
    assert stored == ({None} if source == "estimate" else {None, expected})


def test_error_names_content_that_no_tier_can_count(recording_tokens, service):
    service.force(400, message="Unable to download the file.", kind="generate")
    with pytest.raises(tokvcr.RequestError, match=r"is a URL.*refused too: .*Unable to download"):
        recording_tokens.count(model=OLD_MODEL, messages=[build_user_message(URL_IMAGE)], fallback=True)


@pytest.mark.parametrize("request_", [SEARCH_REQUEST, {"messages": HELLO}])
def test_unrecorded_request_is_a_miss(harness, request_):
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying() as tokens:
        tokens.count(model=OLD_MODEL, fallback=True, **request_)


def test_generation_fixture_does_not_match_a_count_request(harness, service):
    service.force(400, message="This cannot be counted.")
    with harness.recording() as tokens:
        assert tokens.count(model=OLD_MODEL, messages=HELLO, fallback=True).source == "fallback"
    with pytest.raises(tokvcr.FixtureMiss), harness.replaying() as tokens:
        tokens.count(model=HAIKU, messages=HELLO)
    with pytest.raises(tokvcr.TokvcrError, match="This cannot be counted"), harness.replaying() as tokens:
        tokens.count(model=OLD_MODEL, messages=HELLO)


def test_authentication_error_does_not_trigger_fallback(harness, service):
    service.force(401)
    with pytest.raises(tokvcr.TokvcrError, match="401"), harness.recording() as tokens:
        tokens.count(model=OLD_MODEL, messages=HELLO, fallback=True)
    assert (get_generations(service), harness.project.read_fixtures()) == ([], [])


def test_inexact_baseline_requires_opt_in_and_the_same_source(harness):
    with harness.recording() as tokens:
        count = tokens.count(model=OLD_MODEL, fallback=True, **SEARCH_REQUEST)
        with pytest.raises(AssertionError, match="takes only exact counts"):
            count.assert_baseline()
        count.assert_baseline(inexact=True)
    with harness.recording() as tokens, pytest.raises(AssertionError, match="cannot be compared"):
        tokens.count(model=OLD_MODEL, messages=HELLO, fallback=True).assert_baseline(inexact=True)
