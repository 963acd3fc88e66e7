"""A long history is counted in segments, with the same result as from its whole prefixes."""

import json
import random

import pytest

from tests.support.builders import (
    build_assistant_message,
    build_tool,
    build_tool_result,
    build_tool_use,
    build_user_message,
    repeat_word,
)
from tests.support.samples import OLD_MODEL, THINKING_BLOCK
from tokvcr.core.registry import get_format
from tokvcr.core.request import CountRequest
from tokvcr.providers.anthropic.formats import breakdown as anthropic_breakdown
from tokvcr.providers.common import breakdown

APIS = ("messages", "responses", "gemini")


def build_body(api, turn_count):
    generator, history = random.Random(0), []
    for index in range(turn_count):
        prompt, result, reply = (f"{index} {repeat_word(generator.randrange(1, 30))}" for _ in range(3))
        call_id = f"call{index}"
        if api == "messages":
            turn = [build_user_message(prompt), build_assistant_message(reply)]
            call = [
                build_assistant_message(build_tool_use(call_id)),
                build_user_message(build_tool_result(call_id, result)),
            ]
        elif api == "responses":
            turn = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
            call = [
                {"type": "function_call", "call_id": call_id, "name": "weather", "arguments": "{}"},
                {"type": "function_call_output", "call_id": call_id, "output": result},
            ]
        else:
            turn = [
                {"role": "user", "parts": [{"text": prompt}]},
                {"role": "model", "parts": [{"text": reply}]},
            ]
            call = [
                {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": {}}}]},
                {
                    "role": "user",
                    "parts": [{"functionResponse": {"name": "weather", "response": {"a": result}}}],
                },
            ]
        history += (turn[0], *(call if generator.random() < 0.4 else ()), turn[1])
    return {get_history_field(api): history}


def get_history_field(api):
    return {"messages": "messages", "responses": "input"}.get(api, "contents")


def count_additively(history):
    """Each filler turn costs the same, as it does on the services."""
    return sum(
        5 if len(json.dumps(item)) < 50 and '"."' in json.dumps(item) else len(json.dumps(item))
        for item in history
    )


def run_breakdown(api, body, count_history=count_additively):
    """Return the parts, and the number of messages in all partial requests."""
    field, lengths = get_history_field(api), []

    def count_batch(requests):
        lengths.extend(len(request.body[field]) for request in requests)
        return [count_history(request.body[field]) for request in requests]

    method = get_format(api).list_breakdown_methods(body)[0]
    parts = method(CountRequest("direct", OLD_MODEL, body, api=api), count_history(body[field]), count_batch)
    return parts, sum(lengths)


@pytest.mark.parametrize("api", APIS)
def test_segments_give_the_same_parts_from_a_linear_number_of_messages(monkeypatch, api):
    body = build_body(api, 80)
    parts, message_count = run_breakdown(api, body)
    assert message_count < 10 * len(body[get_history_field(api)])
    monkeypatch.setattr(breakdown, "MAX_UNSEGMENTED_LENGTH", 10_000)
    assert parts == run_breakdown(api, body)[0]


def test_whole_prefixes_are_counted_if_the_segments_do_not_sum_to_the_history(monkeypatch):
    def count_by_index(history):
        return count_additively(history) + len(history) // 50

    body = build_body("messages", 40)
    parts, _ = run_breakdown("messages", body, count_by_index)
    monkeypatch.setattr(breakdown, "MAX_UNSEGMENTED_LENGTH", 10_000)
    assert parts == run_breakdown("messages", body, count_by_index)[0]


@pytest.mark.parametrize(
    ("api", "item"),
    [
        ("messages", build_assistant_message(THINKING_BLOCK)),
        (
            "messages",
            build_assistant_message({"type": "text", "text": "a", "citations": [{"document_index": 0}]}),
        ),
        ("responses", {"type": "reasoning", "id": "rs_1", "summary": []}),
        ("gemini", {"role": "model", "parts": [{"text": "a", "thoughtSignature": "AAAA"}]}),
    ],
)
def test_history_that_refers_to_earlier_turns_is_not_segmented(api, item):
    body = build_body(api, 40)
    history = body[get_history_field(api)]
    history.append(item)
    assert run_breakdown(api, body)[1] > len(history) ** 2 / 2


@pytest.mark.parametrize("is_segmented", [True, False])
def test_segments_and_whole_prefixes_both_replay(harness, monkeypatch, is_segmented):
    body, results = build_body("messages", 26), []
    assert len(body["messages"]) > breakdown.MAX_UNSEGMENTED_LENGTH
    for context in harness.record_then_replay():
        with monkeypatch.context() as patch, context as tokens:
            if not (is_segmented or results):
                patch.setattr(anthropic_breakdown, "MAX_UNSEGMENTED_LENGTH", 10_000)
            results.append(
                tokens.count(model=OLD_MODEL, tools=[build_tool("weather", "a")], **body).breakdown()
            )
    assert results[0] == results[1]


def test_parts_of_a_new_request_with_paths_are_recorded_once_and_replay(harness, service):
    messages = [build_user_message("Read /tmp/a.txt"), build_assistant_message("See /tmp/b.txt")]
    results = []
    for context in harness.record_then_replay():
        with context as tokens:
            count = tokens.count(model=OLD_MODEL, messages=messages)
            results.append(count.breakdown())
            request_count = len(service.counts)
            assert count.breakdown() == results[0]
            assert len(service.counts) == request_count
