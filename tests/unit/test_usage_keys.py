"""The key of a usage fixture, and which generation requests match it."""

import hashlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.cli import cli, root  # noqa: F401
from tests.support.samples import HELLO, OLD_MODEL
from tokvcr.config.settings import load_settings
from tokvcr.core.request import CountRequest, CountResponse, TokenUsage
from tokvcr.engine.recorder import Recorder
from tokvcr.errors import StoreError

USAGE = TokenUsage(1200, output=34, cache_read=1000, cache_write=150)
REQUEST = CountRequest("direct", OLD_MODEL, {"messages": HELLO, "max_tokens": 10})
CONVERSE = CountRequest(
    "bedrock", OLD_MODEL, {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}, api="converse"
)


@pytest.fixture
def recorder(root):  # noqa: F811
    return Recorder(load_settings())


def add_fields(request, **fields):
    return replace(request, body=request.body | fields)


def add_tool(request, *property_names):
    schema = {"properties": {name: {} for name in property_names}}
    return add_fields(request, tools=[{"name": "find", "input_schema": schema}])


def test_key_is_pinned(recorder):
    text = (
        '{"body":{"messages":[{"content":"Hello there","role":"user"}]},"call":{"api":"messages",'
        f'"backend":"direct","betas":[],"maps_to":"{OLD_MODEL}","model":"{OLD_MODEL}","usage":"%s"}}}}'
    )
    for request, label in ((REQUEST, "betas_kept"), (replace(REQUEST, betas_lost=True), "betas_lost")):
        assert recorder.find_usage(request).key == hashlib.sha1((text % label).encode()).hexdigest()


@pytest.mark.parametrize(
    ("recorded", "live", "is_match"),
    [
        (REQUEST, add_fields(REQUEST, max_tokens=99, stream=True, temperature=0, metadata={"a": 1}), True),
        (REQUEST, add_fields(REQUEST, system="Be brief."), False),
        (REQUEST, add_fields(REQUEST, unknown_field=1), False),
        (REQUEST, replace(REQUEST, model="claude-haiku-4-5"), False),
        (REQUEST, replace(REQUEST, backend="vertex"), False),
        (REQUEST, replace(REQUEST, betas=("a",)), False),
        (add_tool(REQUEST, "a", "b"), add_tool(REQUEST, "b", "a"), False),
        (CONVERSE, add_fields(CONVERSE, inferenceConfig={"maxTokens": 5}, requestMetadata={"a": "b"}), True),
        (CONVERSE, add_fields(CONVERSE, additionalModelRequestFields={"top_k": 5}), True),
        (CONVERSE, add_fields(CONVERSE, additionalModelRequestFields={"thinking": {"type": "a"}}), False),
        (CONVERSE, add_fields(CONVERSE, guardrailConfig={"guardrailIdentifier": "a"}), False),
    ],
)
def test_only_prompt_fields_are_in_the_key(recorder, recorded, live, is_match):
    recorder.record_usage(recorded, CountResponse(usage=USAGE))
    assert (recorder.find_usage(live).fixture is not None) == is_match


@pytest.mark.parametrize("betas_lost", [False, True])
@pytest.mark.parametrize("key_order_lost", [False, True])
def test_request_id_has_what_the_cassette_lost(recorder, betas_lost, key_order_lost):
    live = replace(add_tool(REQUEST, "a", "b"), betas=("first",))
    request_id = recorder.find_usage(live).dehydrated.key
    recorded = replace(live, betas_lost=betas_lost, key_order_lost=key_order_lost)
    key = recorder.record_usage(recorded, CountResponse(usage=USAGE)).key

    lookup = recorder.find_usage(live)
    assert (lookup.key, lookup.dehydrated.key) == (key, request_id)
    assert lookup.fixture.lost == ["betas"] * betas_lost + ["key_order"] * key_order_lost
    for changed, is_match in (
        (replace(live, betas=("second",)), betas_lost),
        (add_tool(live, "b", "a"), key_order_lost),
    ):
        lookup = recorder.find_usage(changed)
        assert (lookup.fixture is not None) == is_match
        assert lookup.dehydrated.key != request_id


@pytest.mark.parametrize(
    ("recorded_text", "live_text"),
    [
        ("Today is June 12, 2027.", "Today is May 12, 2027."),
        ("Today is May 12, 2027.", "Today is June 12, 2027."),
    ],
)
def test_request_id_does_not_depend_on_the_month(recorder, recorded_text, live_text):
    recorded, live = (
        add_tool(add_fields(REQUEST, system=text), "b", "a") for text in (recorded_text, live_text)
    )
    request_id = recorder.find_usage(recorded).dehydrated.key
    recorder.record_usage(replace(recorded, betas_lost=True, key_order_lost=True), CountResponse(usage=USAGE))
    assert recorder.find_usage(live).dehydrated.key == request_id


def test_count_and_usage_coexist(recorder):
    count_request = replace(REQUEST, body={"messages": HELLO})
    recorder.record(recorder.find(count_request), CountResponse(9))
    assert recorder.find_usage(count_request).fixture is None
    recorder.record_usage(count_request, CountResponse(usage=USAGE))
    assert recorder.find(count_request).fixture.input_tokens == 9
    assert recorder.find_usage(count_request).fixture.usage == USAGE


def test_checksum_covers_usage(recorder):
    path = Path(recorder.store.get_path(recorder.record_usage(REQUEST, CountResponse(usage=USAGE)).key))
    path.write_text(path.read_text().replace('"output": 34', '"output": 3'))
    with pytest.raises(StoreError, match="checksum"):
        Recorder(load_settings()).find_usage(REQUEST)


def test_list_and_show_label_usage(recorder, cli):  # noqa: F811
    key = recorder.record_usage(replace(REQUEST, betas_lost=True), CountResponse(usage=USAGE)).key
    assert "direct [usage]" in cli("list").out
    fields = " ".join(cli("show", key).out.replace(":", " ").split())
    assert "Cache read 1,000 Cache write 150 Output 34 Not recorded betas" in fields
