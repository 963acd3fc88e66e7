"""Importing the `usage` of generation calls."""

import base64
import json
import struct
import zlib
from pathlib import Path

import cramjam
import pytest
from botocore.eventstream import EventStreamBuffer

from tests.support.builders import MODEL, build_body
from tests.support.cli import add_fixture, build_call, read_fixtures, write_cassette
from tokvcr.config.settings import load_settings
from tokvcr.core import registry
from tokvcr.core.request import CountRequest, TokenUsage
from tokvcr.engine.recorder import Recorder

MESSAGES_URL = "https://api.anthropic.com/v1/messages"
BEDROCK_MODEL = f"us.anthropic.{MODEL}-v1:0"
BEDROCK_URL = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{BEDROCK_MODEL.replace(':', '%3A')}"
VERTEX_URL = (
    f"https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/{MODEL}"
)
BODY = build_body("Hello")
CONVERSE_BODY = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
USAGE = {"input_tokens": 3, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
CONVERSE_USAGE = {
    "inputTokens": 3,
    "cacheReadInputTokens": 20,
    "cacheWriteInputTokens": 100,
    "outputTokens": 7,
}
EXPECTED_USAGE = TokenUsage(input=123, output=7, cache_read=20, cache_write=100)
MESSAGE = {"content": [{"type": "text", "text": "Hi"}], "usage": USAGE | {"output_tokens": 7}}
SERVER_BLOCKS = [{"type": "server_tool_use"}, {"type": "web_search_tool_result"}]


def build_events(initial_usage=USAGE, final_usage=None, blocks=({"type": "text"},)):
    return [
        {"type": "message_start", "message": {"content": [], "usage": initial_usage | {"output_tokens": 1}}},
        *({"type": "content_block_start", "content_block": block} for block in blocks),
        {"type": "content_block_delta", "delta": {"text": "Hi"}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 7} | (final_usage or {})},
        {"type": "message_stop"},
    ]


def encode_sse(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}  \n\n" for event in events).encode()


def encode_aws_events(events):
    content = b""
    for event in events:
        headers, payload = b"\x0b:event-type\x07\x00\x05chunk", json.dumps(event).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
        content += frame + zlib.crc32(frame).to_bytes(4)
    return content


def build_generation(response=MESSAGE, *, url=MESSAGES_URL, body=None, **options):
    call = build_call(url=url, **options)
    if body is not None:
        call["request"]["body"] = json.dumps(body)
    call["response"]["body"]["string"] = response if isinstance(response, bytes) else json.dumps(response)
    return call


def find_usage(request=None):
    fixture = Recorder(load_settings()).find_usage(request or CountRequest("direct", MODEL, BODY)).fixture
    return fixture and fixture.usage


SSE_STREAM = encode_sse(build_events())
INVOKE_STREAM = encode_aws_events(
    {"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in build_events()
)
CONVERSE_STREAM = encode_aws_events([{"role": "assistant"}, {"usage": CONVERSE_USAGE}])
DIRECT_BODY = BODY | {"model": MODEL, "max_tokens": 50}
INVOKE_BODY = BODY | {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50}
VERTEX_BODY = BODY | {"anthropic_version": "vertex-2023-10-16", "max_tokens": 50}


def test_event_stream_encoder_agrees_with_botocore():
    buffer = EventStreamBuffer()
    buffer.add_data(CONVERSE_STREAM)
    assert [json.loads(event.payload) for event in buffer][-1] == {"usage": CONVERSE_USAGE}


@pytest.mark.parametrize(
    ("backend", "url", "body", "response"),
    [
        ("direct", MESSAGES_URL, DIRECT_BODY, MESSAGE),
        ("direct", MESSAGES_URL, DIRECT_BODY | {"stream": True}, SSE_STREAM),
        ("direct", MESSAGES_URL, DIRECT_BODY | {"stream": True}, SSE_STREAM.replace(b"\n", b"\r\n")),
        ("foundry", "https://r.services.ai.azure.com/anthropic/v1/messages", DIRECT_BODY, MESSAGE),
        ("vertex", f"{VERTEX_URL}:rawPredict", VERTEX_BODY, MESSAGE),
        ("vertex", f"{VERTEX_URL}%3AstreamRawPredict", VERTEX_BODY | {"stream": True}, SSE_STREAM),
        ("bedrock", f"{BEDROCK_URL}/invoke", INVOKE_BODY, MESSAGE),
        ("bedrock", f"{BEDROCK_URL}/invoke-with-response-stream", INVOKE_BODY, INVOKE_STREAM),
        ("bedrock", f"{BEDROCK_URL}/converse", CONVERSE_BODY, {"usage": CONVERSE_USAGE}),
        ("bedrock", f"{BEDROCK_URL}/converse-stream", CONVERSE_BODY, CONVERSE_STREAM),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else "",
)
def test_usage_is_stored_under_the_stored_request(cli, backend, url, body, response):
    result = cli("import", write_cassette(build_generation(response, url=url, body=body)).parent)
    assert (result.code, result.out.endswith(": 1 imported.\n")) == (0, True)
    model = BEDROCK_MODEL if backend == "bedrock" else MODEL
    api, prompt = ("converse", CONVERSE_BODY) if body is CONVERSE_BODY else ("messages", BODY)
    assert find_usage(CountRequest(backend, model, prompt, api=api)) == EXPECTED_USAGE
    changed = json.loads(json.dumps(prompt).replace("Hello", "Hello there"))
    assert find_usage(CountRequest(backend, model, changed, api=api)) is None


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (encode_sse(build_events(final_usage={"input_tokens": 900}, blocks=SERVER_BLOCKS)), 123),
        (encode_sse(build_events({"input_tokens": 0}, {"input_tokens": 40})), 40),
        (SSE_STREAM[: SSE_STREAM.index(b'"output_tokens": 7')], 123),
        (INVOKE_STREAM[:-10], 123),
        (
            {
                "content": SERVER_BLOCKS,
                "usage": {
                    "input_tokens": 900,
                    "iterations": [USAGE | {"type": "message"}, {"type": "message"}],
                },
            },
            123,
        ),
        ({"usage": {"input_tokens": 5, "server_tool_use": {"web_search_requests": 0}}}, 5),
    ],
    ids=["message_start", "late usage", "truncated SSE", "truncated AWS", "iterations", "unused tool"],
)
def test_count_is_that_of_the_first_iteration(cli, response, expected):
    cli("import", write_cassette(build_generation(response)))
    assert find_usage().input == expected


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (build_generation(MESSAGE | {"content": SERVER_BLOCKS}), "sum of several"),
        (build_generation(MESSAGE | {"content": [{"type": "mcp_tool_use"}]}), "sum of several"),
        (
            build_generation({"usage": USAGE | {"server_tool_use": {"web_fetch_requests": 1}}}),
            "sum of several",
        ),
        (build_generation(encode_sse(build_events(blocks=SERVER_BLOCKS[1:]))), "resumed"),
        (build_generation(encode_sse(build_events(blocks=[{"type": "compaction"}]))), "compacted"),
        (build_generation({"usage": USAGE | {"iterations": [{"type": "fallback_message"}]}}), "fallback"),
        (build_generation(MESSAGE | {"input_transformations": [{"type": "thinking_dropped"}]}), "changed"),
        (build_generation(MESSAGE | {"stopReason": "guardrail_intervened"}), "guardrail"),
        (build_generation(thread={"type": "continue"}), "thread"),
        (build_generation(container={"skills": [{"skill_id": "pdf"}]}), "container.skills"),
        (build_generation(body={"model": MODEL, "prompt": "Hello"}), "no messages"),
        (build_generation(url=f"{MESSAGES_URL}/batches"), "batch"),
        (build_generation(status=400), "HTTP 400"),
        (build_generation(headers={"content-length": "9000"}), "edited"),
        (build_generation(system="[FILTERED]"), "[FILTERED]"),
        (build_generation({"usage": {"input_tokens": 0}}), "no usage"),
        (build_generation(b"<html>"), "no usage"),
        (build_generation({"usage": {"input_tokens": "12"}}), "input_tokens must be a non-negative integer"),
        (build_generation(INVOKE_STREAM.replace(b"chunk", b"other")), "invalid checksum"),
        (build_generation(bytes(40)), "invalid checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_usage_is_skipped_and_other_calls_are_imported(cli, call, reason):
    result = cli("import", write_cassette(call, build_generation(content="Other")), "--json")
    skipped, imported = result.json["calls"]
    assert (result.code, skipped["status"], imported["status"]) == (0, "skipped", "imported")
    assert reason in skipped["reason"]
    assert (imported["source"], imported["tokens"], len(read_fixtures())) == ("usage", 123, 1)


def test_other_vendors_and_methods_are_ignored(cli):
    listing = build_generation(url=f"{MESSAGES_URL}/batches")
    listing["request"]["method"] = "GET"
    nova_url = BEDROCK_URL.replace(f"anthropic.{MODEL}", "amazon.nova-pro") + "/converse"
    cassette = write_cassette(listing, build_generation(url=nova_url), build_generation(model="gpt-5"))
    assert cli("import", cassette, "--json").json["calls"] == []


def test_differing_usages_are_skipped(cli):
    result = cli(
        "import", write_cassette(build_generation(), build_generation({"usage": {"input_tokens": 9}}))
    )
    assert (result.code, read_fixtures()) == (0, [])
    assert "has 123 tokens in cassette.yaml, call 1 and 9 tokens in cassette.yaml, call 2" in result.out


def test_cache_hit_repeats_the_cache_write(cli):
    cache_hit = build_generation({"usage": {"input_tokens": 3, "cache_read_input_tokens": 120}})
    cassette = write_cassette(build_generation(), cache_hit)
    assert cli("import", cassette).out.endswith("1 imported, 1 repeated.\n")
    assert cli("import", cassette).out.endswith("2 already there.\n")
    assert find_usage() == EXPECTED_USAGE


def test_usage_coexists_with_a_recorded_count(cli):
    add_fixture("Hello", 9)
    assert cli("import", write_cassette(build_generation())).code == 0
    assert sorted(fixture["input_tokens"] for fixture in read_fixtures()) == [9, 123]


@pytest.mark.parametrize(("headers", "is_found"), [({}, True), ({"anthropic-version": "1"}, False)])
def test_usage_matches_any_beta_only_if_the_header_was_lost(cli, headers, is_found):
    cli("import", write_cassette(build_generation(headers=headers)))
    assert bool(find_usage(CountRequest("direct", MODEL, BODY, betas=("some-beta",)))) is is_found


def test_usage_with_known_betas_is_stored_beside_one_that_lost_them(cli):
    with_beta = build_generation({"usage": {"input_tokens": 270}}, headers={"anthropic-beta": "one"})
    assert cli("import", write_cassette(build_generation(headers={}), with_beta)).code == 0
    assert find_usage(CountRequest("direct", MODEL, BODY, betas=("one",))).input == 270
    assert find_usage().input == 123


@pytest.mark.parametrize("encode", [bytes, lambda content: bytes(cramjam.brotli.compress(content))])
def test_brotli_body_is_read_whether_or_not_the_recorder_decoded_it(cli, encode):
    call = build_generation(encode(SSE_STREAM))
    call["response"]["headers"] = {"Content-Encoding": ["br"]}
    cli("import", write_cassette(call))
    assert find_usage() == EXPECTED_USAGE


@pytest.mark.parametrize(
    "content",
    [
        {"text": SSE_STREAM.decode()},
        {"text": base64.b64encode(SSE_STREAM).decode(), "encoding": "base64"},
        {
            "text": json.dumps(
                [base64.b64encode(chunk).decode() for chunk in (SSE_STREAM[:7], SSE_STREAM[7:])]
            ),
            "encoding": "base64",
        },
    ],
    ids=["text", "base64", "chunks"],
)
def test_har_file_is_imported(cli, content):
    request = {
        "method": "POST",
        "url": MESSAGES_URL,
        "headers": [{"name": "Anthropic-Beta", "value": beta} for beta in ("one", "two")],
        "postData": {"text": json.dumps(DIRECT_BODY)},
    }
    entry = {"request": request, "response": {"status": 200, "headers": [], "content": content}}
    Path("recording.har").write_text(json.dumps({"log": {"entries": [entry]}}), encoding="utf-8-sig")
    cli("import", ".")
    assert find_usage(CountRequest("direct", MODEL, BODY, betas=("one", "two"))) == EXPECTED_USAGE


def test_damaged_cassette_is_named_and_the_others_are_imported(cli):
    damaged = write_cassette(build_generation(content="Other"), name="a.yaml")
    damaged.write_text(damaged.read_text() + "<<<<<<< HEAD\n[")
    write_cassette(build_generation(), name="b.yaml")
    Path("values.yaml").write_text(f"url: {MESSAGES_URL}\n{{{{ template }}}}")
    result = cli("import", ".")
    assert (result.code, find_usage()) == (2, EXPECTED_USAGE)
    assert "unreadable: a.yaml" in result.out
    assert "values.yaml" not in result.out


def iter_mutations(node):
    """Yield `node` with each of its values in turn replaced by one of another type."""
    yield from (None, -1, "text", [], [None], {}, {"type": []})
    if isinstance(node, dict):
        for name, value in node.items():
            yield from (node | {name: mutation} for mutation in iter_mutations(value))
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from ([*node[:index], mutation, *node[index + 1 :]] for mutation in iter_mutations(item))


def test_value_of_any_type_does_not_stop_the_import(cli):
    options = {
        "thinking": {"budget_tokens": 1},
        "tools": [{"input_schema": {}}],
        "container": {},
        "thread": {},
    }
    converse = CONVERSE_BODY | {"additionalModelRequestFields": options, "toolConfig": {"tools": [{}]}}
    requests = {
        MESSAGES_URL: DIRECT_BODY | options,
        f"{BEDROCK_URL}/invoke": INVOKE_BODY | options,
        f"{BEDROCK_URL}/converse": converse,
    }
    calls = [
        *(build_generation(url=url, body=body) for url in requests for body in iter_mutations(requests[url])),
        *map(build_generation, iter_mutations(MESSAGE | {"usage": USAGE | {"iterations": [USAGE]}})),
        *iter_mutations(build_generation()),
        build_generation(content="Intact"),
    ]
    Path("cassette.json").write_text(json.dumps({"interactions": calls}))
    assert cli("import", "cassette.json").code == 0
    assert find_usage(CountRequest("direct", MODEL, build_body("Intact"))) == EXPECTED_USAGE


def test_skipped_calls_with_one_reason_share_a_line(cli):
    result = cli("import", write_cassette(*(build_generation(status=500) for _ in range(5))))
    line, _ = result.out.splitlines()
    assert "call 1, and 4 more" in line


def test_batch_decodes_to_one_request_for_each_entry():
    url, headers = f"{MESSAGES_URL}/batches?beta=true", {"anthropic-beta": "message-batches-2024-09-24,one"}
    content = json.dumps({"requests": [{"params": BODY | {"model": model}} for model in ("a", "b")]})
    assert registry.match_generation(url, headers).decode_generation(url, headers, content) == [
        CountRequest("direct", model, BODY, betas=("one",)) for model in ("a", "b")
    ]


@pytest.mark.parametrize(
    "url", [f"{MESSAGES_URL}/count_tokens", VERTEX_URL.replace(MODEL, "count-tokens:rawPredict"), BEDROCK_URL]
)
def test_other_endpoints_are_not_generations(url):
    assert registry.match_generation(url, {}) is None
