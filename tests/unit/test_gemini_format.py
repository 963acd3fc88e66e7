"""Keys, arguments and usage of Gemini requests, without the SDK."""

import json
import subprocess
import sys

import pytest

from tests.unit.samples import SETTINGS, compute_key
from tokvcr.core import registry
from tokvcr.core.request import TokenUsage
from tokvcr.errors import RequestError

MODEL = "gemini-2.5-flash"
DEVELOPER_URL = f"https://generativelanguage.googleapis.com/v1beta/models/{MODEL}:countTokens"
VERTEX_URL = (
    "https://aiplatform.googleapis.com/v1beta1/projects/shop/locations/global"
    f"/publishers/google/models/{MODEL}:countTokens"
)
CONTENTS = [{"role": "user", "parts": [{"text": "Hello"}]}]
SYSTEM = {"parts": [{"text": "Be brief."}]}


def decode_request(payload, url=VERTEX_URL):
    return registry.match_request(url, {}).decode_request(url, {}, json.dumps(payload))


def compute_payload_key(payload, url=VERTEX_URL):
    return compute_key(decode_request(payload, url))


def wrap_body(**body):
    return {"generateContentRequest": {"model": f"models/{MODEL}", **body}}


def build_part_body(**part):
    return {"contents": [{"role": "user", "parts": [part]}]}


def build_tool_body(**declaration):
    return {"contents": CONTENTS, "tools": [{"functionDeclarations": [{"name": "find", **declaration}]}]}


def build_schema(*names):
    return {"type": "OBJECT", "properties": {name: {"type": "STRING"} for name in names}}


# Released fixtures depend on these keys. Never edit one.
GOLDEN_KEYS = [
    (DEVELOPER_URL, {"contents": CONTENTS}, "24fb4296abb7b6b87572f8e60141a41bef357f53"),
    (VERTEX_URL, {"contents": CONTENTS}, "458fad9dd0b7ddb153fc9a10ee01707dabafa2b9"),
    (
        DEVELOPER_URL,
        wrap_body(contents=CONTENTS, systemInstruction=SYSTEM),
        "658393dbdd0ae93000d190414c3ad9039bad706d",
    ),
    (
        VERTEX_URL,
        build_tool_body(parameters=build_schema("zip_code", "city")),
        "7aaa7ce5086095dc26fbf5342e8336b9368d0fb3",
    ),
    (
        VERTEX_URL,
        build_part_body(inlineData={"mimeType": "image/png", "data": "+//+"}),
        "812a3d372ad7f203cb6050bf448a1913758df4bc",
    ),
    (
        VERTEX_URL,
        build_part_body(
            functionCall={"name": "find", "args": {"b": 1.0, "a": None}}, thoughtSignature="c2ln"
        ),
        "50952b40fade8873ba00bd50b66a3c47d786d73c",
    ),
    (VERTEX_URL, build_part_body(text="Today is 2026-03-14."), "3ffc59fafa5faab8909f0c162adac97007c0802b"),
]


@pytest.mark.parametrize(("url", "payload", "expected"), GOLDEN_KEYS)
def test_golden_keys(url, payload, expected):
    assert compute_payload_key(payload, url) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"contents": CONTENTS}, {"contents": CONTENTS[0], "tools": [], "generation_config": {"top_k": 1}}),
        ({"contents": CONTENTS}, {"contents": CONTENTS, "model": f"publishers/google/models/{MODEL}"}),
        (
            build_part_body(inlineData={"data": "+//+"}),
            build_part_body(inline_data={"data": "-__-"}, text=None),
        ),
        (
            build_tool_body(parameters={"type": "ARRAY", "maxItems": "3", "items": {"minimum": 1.0}}),
            build_tool_body(parameters={"items": {"minimum": 1}, "max_items": 3, "type": "array"}),
        ),
    ],
)
def test_encodings_of_one_message_share_a_key(first, second):
    assert compute_payload_key(first) == compute_payload_key(second)


@pytest.mark.parametrize(
    "build_body",
    [
        lambda *names: build_tool_body(parameters=build_schema(*names)),
        lambda *names: build_tool_body(parametersJsonSchema=build_schema(*names)),
        lambda *names: {"contents": CONTENTS, "generationConfig": {"responseSchema": build_schema(*names)}},
        lambda *names: build_part_body(functionCall={"args": dict.fromkeys(names)}),
        lambda *names: build_part_body(functionResponse={"response": dict.fromkeys(names)}),
    ],
)
def test_names_and_order_of_application_keys_are_keyed(build_body):
    variants = [("zip_code", "apiKey"), ("apiKey", "zip_code"), ("zipCode", "apiKey"), ("zip_code",)]
    assert len({compute_payload_key(build_body(*names)) for names in variants}) == len(variants)


@pytest.mark.parametrize(
    "build_body",
    [
        lambda value: build_part_body(inlineData={"data": value}),
        lambda value: build_part_body(thoughtSignature=value),
        lambda value: build_part_body(functionResponse={"parts": [{"inlineData": {"data": value}}]}),
    ],
)
def test_opaque_fields_are_not_masked(build_body):
    assert compute_payload_key(build_body("on 2026-03-14")) != compute_payload_key(
        build_body("on 2026-03-15")
    )


def test_location_version_and_key_are_not_keyed():
    url = f"https://example.com/v1/publishers/google/models/{MODEL}%3AcountTokens?key=secret&$alt=json"
    assert compute_payload_key({"contents": CONTENTS}, url) == compute_payload_key({"contents": CONTENTS})


@pytest.mark.parametrize("url", [DEVELOPER_URL, VERTEX_URL])
def test_form_that_the_service_rejects_has_its_own_key(url):
    body = {"contents": CONTENTS, "systemInstruction": SYSTEM}
    assert compute_payload_key(body, url) != compute_payload_key(wrap_body(**body), url)


def test_count_of_another_publisher_does_not_match():
    assert registry.match_request(VERTEX_URL.replace("/google/", "/meta/"), {}) is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"cachedContent": "cachedContents/a"}, "cachedContent"),
        ({"continuationToken": "abcd"}, "continuationToken"),
        ({"tools": [{"mcpServers": [{"name": "shop"}]}]}, "mcpServers"),
        (build_part_body(fileData={"fileUri": "gs://shop/manual.pdf"}), "fileData"),
        (
            build_part_body(fileData={"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a"}),
            "",
        ),
    ],
)
def test_server_state_is_named(body, expected):
    assert (registry.get_provider("gemini").find_server_state(body) or "").partition(",")[0] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to count"),
        ({"contents": []}, "contents is empty"),
        ({"contents": "Hi", "temperature": 1}, "temperature"),
        ({"contents": "Hi", "config": "brief"}, "config must be"),
        ({"contents": [{"role": "user", "content": "Hi"}]}, "'content' of another API"),
        ({"contents": "Hi", "tools": [{"type": "function", "name": "find"}]}, r"tools\[0\]"),
        ({"contents": "Hi", "model": "publishers/meta/models/llama-4"}, "not a model of the gemini backend"),
        ({"contents": "Hi", "config": {"response_schema": {"$ref": "#/$defs/Order"}}}, "not in its"),
        (
            {"contents": "Hi", "config": {"http_options": {"base_url": "https://example.com"}}},
            "Pass a client",
        ),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(RequestError, match=message):
        registry.parse_arguments(SETTINGS, "gemini", None, {"model": MODEL, "messages": ..., **arguments})


def test_plain_arguments_do_not_import_the_sdk():
    config = {"system_instruction": "Be brief.", "response_schema": build_schema("city", "zip_code")}
    arguments = {"model": MODEL, "contents": ["Hi", {"inline_data": {"data": b"1"}}], "config": config}
    program = (
        "import sys; from tokvcr.core import registry; from types import SimpleNamespace;"
        f"registry.parse_arguments(SimpleNamespace(model=None), 'gemini', None, {arguments!r});"
        "print('google.genai' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def build_chunk(prompt_tokens, part=None, **candidate):
    usage = {"promptTokenCount": prompt_tokens, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}
    usage |= {"cachedContentTokenCount": 4, "toolUsePromptTokenCount": 500}
    return {
        "candidates": [{"content": {"parts": [part or {"text": "Hi"}]}, **candidate}],
        "usageMetadata": usage,
    }


def decode_usage(content, **body):
    request = decode_request({"contents": CONTENTS, **body})
    return registry.get_backend("gemini").decode_usage(request, content.encode())


def test_usage_is_that_of_the_last_chunk():
    chunks = [build_chunk(7), build_chunk(10, finishReason="STOP")]
    events = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
    for content in (events, json.dumps(chunks), json.dumps(chunks[-1])):
        assert decode_usage(content) == TokenUsage(10, 5, 4)


@pytest.mark.parametrize(
    ("chunk", "body", "message"),
    [
        ({}, {}, "no usage"),
        (build_chunk(10), {}, "incomplete"),
        (build_chunk(10, {"executableCode": {}}, finishReason="STOP"), {}, "server tool"),
        (build_chunk(10, finishReason="STOP"), {"cachedContent": "cachedContents/a"}, "cachedContent"),
        (build_chunk(10, finishReason="STOP"), {"continuationToken": "abcd"}, "continuationToken"),
        (build_chunk("10", finishReason="STOP"), {}, "non-negative integer"),
    ],
)
def test_usage_that_is_not_the_count_is_rejected(chunk, body, message):
    with pytest.raises(ValueError, match=message):
        decode_usage(json.dumps(chunk), **body)
