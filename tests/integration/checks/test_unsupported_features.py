"""Requests that the count endpoint may reject: each response of the endpoint, recorded and then replayed."""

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
from tests.support.fake_server import compute_fake_count
from tests.support.samples import (
    BACKENDS,
    CACHE_CONTROL,
    HAIKU,
    HELLO,
    NEW_MODEL,
    OLD_MODEL,
    THINKING_BLOCK,
    URL_IMAGE,
    WEB_SEARCH,
)

SEARCH_REQUEST = {"messages": HELLO, "tools": [WEB_SEARCH]}
CODE_EXECUTION = {"type": "code_execution_20250825", "name": "code_execution"}
THINKING_HISTORY = [
    *HELLO,
    build_assistant_message(THINKING_BLOCK, build_text_block("Hi.")),
    build_user_message("What is the weather?"),
]


def get_generations(service):
    return [request for request in service.requests if request.kind == "generate"]


@pytest.mark.parametrize("fallback", [False, True])
def test_server_tool_is_counted_exactly_if_the_endpoint_accepts_it(harness, service, fallback):
    service.counts_server_tools = True
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(model=OLD_MODEL, fallback=fallback, **SEARCH_REQUEST)
            assert count.breakdown().source == "api"
        assert (count, count.source) == (compute_fake_count(model=OLD_MODEL, **SEARCH_REQUEST), "api")
    assert get_generations(service) == []


@pytest.mark.parametrize("backend", BACKENDS)
def test_server_tool_error_is_stored_and_replayed(harness, service, backend):
    for context in harness.record_then_replay():
        with context as tokens, pytest.raises(tokvcr.RequestRefused) as raised:
            tokens.count(model=OLD_MODEL, backend=backend, **SEARCH_REQUEST)
        raised.match(
            r"tools\[0\], the server tool web_search_20250305.*fallback=True.*\n.*400.*not supported"
        )
    assert [request.status for request in service.requests if request.kind == "count"] == [400]


def test_edited_server_tool_request_is_a_miss(harness, service):
    service.counts_server_tools = True
    with harness.recording() as tokens:
        tokens.count(model=OLD_MODEL, **SEARCH_REQUEST)
    with (
        pytest.raises(tokvcr.FixtureMiss, match=r"(?s)No fixture.*FORCE_VCR=1"),
        harness.replaying() as tokens,
    ):
        tokens.count(model=OLD_MODEL, system="Be brief.", **SEARCH_REQUEST)


def test_transient_error_for_a_server_tool_is_not_stored(harness, service):
    service.force(400, message="Your credit balance is too low.")
    with pytest.raises(tokvcr.TokvcrError, match="credit balance"), harness.recording() as tokens:
        tokens.count(model=OLD_MODEL, **SEARCH_REQUEST)
    assert harness.project.read_fixtures() == []


def test_programmatic_tool_call_keeps_its_caller(recording_tokens, service):
    service.counts_server_tools = True
    use = build_tool_use("a") | {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}
    messages = [*HELLO, build_assistant_message(use), build_user_message(build_tool_result("a"))]
    recording_tokens.count(model=OLD_MODEL, tools=[CODE_EXECUTION, build_tool("weather")], messages=messages)
    assert service.counts[0].body["messages"] == messages


@pytest.mark.parametrize("binds_signatures", [False, True])
@pytest.mark.parametrize("model", ["claude-opus-5-5", NEW_MODEL])
def test_breakdown_keeps_the_prefix_of_signed_thinking(harness, service, model, binds_signatures):
    service.binds_signatures = binds_signatures
    messages = [
        *HELLO,
        build_assistant_message(THINKING_BLOCK, build_tool_use("a")),
        build_user_message(build_tool_result("a", repeat_word(200))),
        build_assistant_message(THINKING_BLOCK | {"signature": "c2Vjb25k"}, build_text_block("Sunny.")),
        build_user_message(repeat_word(50)),
    ]
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(
                model=model, system=repeat_word(100), tools=[build_tool("weather")], messages=messages
            )
            parts = count.breakdown()
        assert (sum(parts.values()), parts.source) == (count, "api")
        assert parts["system"] == pytest.approx(130, abs=1)
        assert parts["message:0"] < 10
        assert parts["message:2"] == pytest.approx(260, abs=12)
    assert {request.status for request in service.counts} == {200}


@pytest.mark.parametrize("requires_setting", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_forced_tool_never_gets_a_thinking_setting(harness, service, backend, choice, requires_setting):
    service.requires_thinking_setting = requires_setting
    request = {"model": HAIKU, "tools": [build_tool("weather")], "tool_choice": choice}
    accepted = (
        [*HELLO, build_assistant_message(build_text_block("Hi.")), THINKING_HISTORY[2]]
        if requires_setting
        else THINKING_HISTORY
    )
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(backend=backend, messages=THINKING_HISTORY, **request)
        assert count == compute_fake_count(messages=accepted, **request)
    assert not any("thinking" in sent.body for sent in service.counts)


def test_fallback_with_a_forced_tool_generates_one_token(recording_tokens, service):
    tools, choice = [WEB_SEARCH, build_tool("weather")], {"type": "any"}
    count = recording_tokens.count(
        model=OLD_MODEL, tools=tools, tool_choice=choice, messages=THINKING_HISTORY, fallback=True
    )
    [generation] = get_generations(service)
    assert (count.source, generation.body["max_tokens"], generation.status) == ("fallback", 1, 200)


@pytest.mark.parametrize(
    ("model", "fallback", "expected"),
    [
        (f"anthropic.{OLD_MODEL}", True, f"global.anthropic.{HAIKU}-20251001-v1:0"),
        ("support-bot", True, f"eu.anthropic.{HAIKU}-20251001-v1:0"),
        (f"anthropic.{OLD_MODEL}", NEW_MODEL, f"global.anthropic.{NEW_MODEL}"),
        (f"anthropic.{OLD_MODEL}", f"anthropic.{OLD_MODEL}", f"anthropic.{OLD_MODEL}"),
    ],
)
def test_bedrock_fallback_uses_an_inference_profile(harness, service, model, fallback, expected):
    harness.project.write_settings(models={"support-bot": f"eu.anthropic.{OLD_MODEL}"})
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(model=model, backend="bedrock", fallback=fallback, **SEARCH_REQUEST)
        assert count.source == "fallback"
    assert [generation.model for generation in get_generations(service)] == [expected]


@pytest.mark.parametrize("counts_server_tools", [False, True])
def test_skills_are_never_dropped(recording_tokens, service, counts_server_tools):
    service.counts_server_tools = counts_server_tools
    container = {"skills": [{"type": "anthropic", "skill_id": "xlsx", "version": "latest"}]}
    request = {"messages": HELLO, "tools": [CODE_EXECUTION], "container": container}
    with pytest.raises(tokvcr.RequestError, match="fallback=True"):
        recording_tokens.count(model=OLD_MODEL, **request)
    assert recording_tokens.count(model=OLD_MODEL, fallback=True, **request) == compute_fake_count(
        model=HAIKU, **request
    )
    assert get_generations(service)[0].body["container"] == container


@pytest.mark.parametrize("model", [OLD_MODEL, NEW_MODEL])
@pytest.mark.parametrize(
    ("fields", "label"),
    [
        (SEARCH_REQUEST, "tool:web_search"),
        ({"messages": [build_user_message(URL_IMAGE, build_text_block("Describe it."))]}, "message:0"),
    ],
)
def test_fallback_count_has_an_estimated_breakdown(recording_tokens, service, model, fields, label):
    service.force(200, {"type": "message", "usage": {"input_tokens": 9000}}, kind="generate")
    count = recording_tokens.count(
        model=model, system=[build_text_block(repeat_word(2000), **CACHE_CONTROL)], fallback=True, **fields
    )
    parts = count.assert_cacheable().breakdown()
    assert (sum(parts.values()), parts.source) == (9000, "estimate")
    assert parts["system"] == pytest.approx(2000, rel=0.1)
    assert parts[label] > 6000
    assert repr(parts).endswith(("(estimated by ctok)", "(estimated by text features)"))


def test_short_prefix_of_a_fallback_count_is_labelled_as_estimated(recording_tokens):
    messages = [build_user_message(URL_IMAGE, build_text_block(repeat_word(3000)))]
    count = recording_tokens.count(
        model=OLD_MODEL,
        system=[build_text_block(repeat_word(9), **CACHE_CONTROL)],
        messages=messages,
        fallback=True,
    )
    with pytest.raises(AssertionError, match=r"system\[0\] is \d+ tokens \(estimated\)"):
        count.assert_cacheable()
    assert min(count.breakdown().values()) >= 0
