"""Converse requests that are counted through Mantle, and so are converted to the Messages format."""

import base64
import json

import boto3
import pytest
from botocore.loaders import Loader

import tokvcr
from tests.integration.backends.routes import build_messages
from tokvcr.providers.anthropic.formats.converse import to_messages

MODEL = "us.anthropic.claude-opus-4-8"
TEXT = "Returns are free. Refunds take a week."
CITATIONS = {"citations": {"enabled": True}}
TEXT_SOURCE = {"type": "text", "media_type": "text/plain", "data": TEXT}
TEXT_BLOCKS = [{"type": "text", "text": TEXT}]
CITED = {"title": "Policy", "sourceContent": [{"text": "Returns are free."}]}
TOOL_SPEC = {"toolSpec": {"name": "find", "inputSchema": {"json": {"type": "object"}}}}


def make_document(source, **fields):
    return {"document": {"name": "Policy", "format": "txt", "source": source, **fields}}


def make_citation(location, **fields):
    citation = CITED | {"location": location, **fields}
    return {"citationsContent": {"content": [{"text": "It is free."}], "citations": [citation]}}


def make_cited_text(**fields):
    return {
        "type": "text",
        "text": "It is free.",
        "citations": [{"cited_text": "Returns are free.", **fields}],
    }


def count_converse(tokens, **request):
    with tokens.watch() as sent:
        boto3.Session().client("bedrock-runtime").converse(modelId=MODEL, **request)
    return sent[0]


BLOCKS = [
    (
        make_document({"bytes": TEXT.encode()}, context="From the handbook.", **CITATIONS),
        {"type": "document", "title": "Policy", "source": TEXT_SOURCE, "context": "From the handbook."}
        | CITATIONS,
    ),
    (make_document({"text": TEXT}), {"type": "document", "title": "Policy", "source": TEXT_SOURCE}),
    (
        make_document({"content": [{"text": TEXT}]}),
        {"type": "document", "title": "Policy", "source": {"type": "content", "content": TEXT_BLOCKS}},
    ),
    (
        {"searchResult": {"source": "kb/1", "title": "Policy", "content": [{"text": TEXT}], **CITATIONS}},
        {"type": "search_result", "source": "kb/1", "title": "Policy", "content": TEXT_BLOCKS, **CITATIONS},
    ),
    (
        make_citation({"documentChar": {"documentIndex": 0, "start": 0, "end": 17}}),
        make_cited_text(
            type="char_location",
            document_index=0,
            document_title="Policy",
            start_char_index=0,
            end_char_index=17,
        ),
    ),
    (
        make_citation(
            {"searchResultLocation": {"searchResultIndex": 0, "start": 0, "end": 1}}, source="kb/1"
        ),
        make_cited_text(
            type="search_result_location",
            search_result_index=0,
            source="kb/1",
            title="Policy",
            start_block_index=0,
            end_block_index=1,
        ),
    ),
    (
        {"toolRemoval": {"tool": {"name": "find"}}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "find"}},
    ),
]


def test_blocks_reach_mantle_whole(harness, service):
    converse_blocks, expected = map(list, zip(*BLOCKS, strict=True))
    with harness.recording() as tokens:
        count = count_converse(tokens, messages=build_messages(converse_blocks))
    assert (count.source, service.counts[-1].backend) == ("api", "mantle")
    assert service.counts[-1].body["messages"] == build_messages(expected)


def test_estimator_reads_the_same_conversion():
    converse_blocks, expected = map(list, zip(*BLOCKS[1:-1], strict=True))
    estimates = {
        tokvcr.estimate(model=MODEL, messages=build_messages(it)) for it in (converse_blocks, expected)
    }
    assert len(estimates) == 1


def test_document_context_growth_fails_the_baseline(harness, project, service):
    with harness.recording() as tokens:
        count_converse(tokens, messages=build_messages([make_document({"bytes": b"Hi"})])).assert_baseline(
            "policy"
        )
    grown = make_document({"bytes": b"Hi"}, context="Background. " * 700, **CITATIONS)
    with pytest.raises(AssertionError, match="Tokens grew"), harness.recording() as tokens:
        count_converse(tokens, messages=build_messages([grown])).assert_baseline("policy")


def test_options_are_merged_with_converse_fields(harness, service):
    bash = {"type": "bash_20250124", "name": "bash"}
    schema = {"schema": '{"type": "object"}', "name": "order", "description": "One order."}
    with harness.recording() as tokens:
        count_converse(
            tokens,
            messages=build_messages([{"text": "Hi"}]),
            toolConfig={"tools": [TOOL_SPEC]},
            outputConfig={"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}},
            additionalModelRequestFields={"tools": [bash], "output_config": {"effort": "low"}},
        )
    body = service.counts[-1].body
    assert [tool["name"] for tool in body["tools"]] == ["bash", "find"]
    assert body["output_config"] == {
        "effort": "low",
        "format": {"type": "json_schema", "schema": {"type": "object"}},
    }


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        (
            {"messages": build_messages([make_document({"bytes": b"\xff\xfe"})])},
            r"document\.source\.bytes is not",
        ),
        ({"messages": build_messages([make_document({"bytes": b"PK"}, format="docx")])}, "'docx'"),
        (
            {"messages": build_messages([make_citation({"web": {"url": "https://example.com"}})])},
            r"location\.web",
        ),
        ({"promptVariables": {"topic": {"text": "Refunds"}}}, "promptVariables"),
        ({"system": [{"text": "A"}], "additionalModelRequestFields": {"system": "B"}}, r"Fields\.system"),
    ],
)
def test_field_without_an_equivalent_is_an_error(harness, service, fields, path):
    with pytest.raises(tokvcr.TokvcrError, match=path), harness.recording() as tokens:
        count_converse(tokens, **{"messages": build_messages([{"text": "Hi"}])} | fields)
    assert "mantle" not in {call.backend for call in service.counts}


def iterate_objects(value):
    """Each object that Converse defines. `json` and `input` hold the user's own."""
    if isinstance(value, dict):
        yield value
        value = [item for name, item in value.items() if name not in ("json", "input", "citations")]
    if isinstance(value, list):
        for item in value:
            yield from iterate_objects(item)


def test_unknown_field_at_any_depth_is_an_error():
    blocks = [
        *(block for block, _ in BLOCKS),
        {"toolUse": {"toolUseId": "a", "name": "find", "input": {}}},
        {"toolResult": {"toolUseId": "a", "content": [{"json": {}}]}},
        {"reasoningContent": {"reasoningText": {"text": "Hmm."}}},
        {"image": {"format": "png", "source": {"bytes": b"PNG"}}},
        {"guardContent": {"text": {"text": "Hi"}}},
        {"cachePoint": {"type": "default"}},
    ]
    request = {
        "messages": build_messages(blocks),
        "toolConfig": {"tools": [TOOL_SPEC], "toolChoice": {"any": {}}},
    }
    body = json.loads(json.dumps(request, default=lambda data: base64.b64encode(data).decode()))
    to_messages(body)
    objects = list(iterate_objects(body))
    assert len(objects) > 40
    for node in objects:
        node["futureField"] = "value"
        with pytest.raises(tokvcr.RequestError, match="futureField"):
            to_messages(body)
        del node["futureField"]


def test_each_top_level_field_of_the_service_model_is_known():
    shapes = Loader().load_service_model("bedrock-runtime", "service-2")["shapes"]
    for name, member in shapes["ConverseRequest"]["members"].items():
        empty = {"list": [], "string": ""}.get(shapes[member["shape"]]["type"], {})
        assert to_messages({name: empty}) == {"messages": []}
