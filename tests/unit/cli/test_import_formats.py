"""Each recorder's layout, and files that are invalid or exceed a resource limit."""

import base64
import codecs
import gzip
import json
from compression import zstd
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builders import build_body, build_request
from tests.support.cli import (
    COUNT_URL,
    add_fixture,
    build_call,
    read_fixtures,
    write_cassette,
)
from tokvcr.importers.yaml_data import parse_yaml

REQUEST = build_request("Héllo\nyou")
REQUEST_JSON, RESPONSE_JSON = json.dumps(REQUEST), '{"input_tokens": 9}'
GZIP_RESPONSE = gzip.compress(RESPONSE_JSON.encode())


def dump_vcr(request=None, response=None, root_key="interactions"):
    request = {"method": "POST", "uri": COUNT_URL, **(request or {"body": REQUEST_JSON})}
    response = {"status": {"code": 200}, **(response or {"body": {"string": RESPONSE_JSON}})}
    return yaml.safe_dump({root_key: [{"request": request, "response": response}]}, allow_unicode=True)


def dump_vcr_with_body(yaml_text):
    return dump_vcr({"body": "BODY"}).replace("BODY", yaml_text)


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


LANGCHAIN = {
    "requests": [{"method": "POST", "uri": COUNT_URL, "body": REQUEST_JSON.encode()}],
    "responses": [{"status": {"code": 200}, "body": {"string": GZIP_RESPONSE}}],
}
GO = {
    "request": {"url": COUNT_URL, "body": REQUEST_JSON},
    "response": {"status": "200 OK", "code": 200, "body": RESPONSE_JSON},
}
LAYOUTS = {
    "parsed.yaml": dump_vcr({"parsed_body": REQUEST}, {"parsed_body": {"input_tokens": 9}}),
    "mixed.yaml": dump_vcr(response={"parsed_body": {"input_tokens": 9}}),
    "gzip reply.yaml": dump_vcr(response={"body": {"string": GZIP_RESPONSE}}),
    "zstd reply.yaml": dump_vcr(response={"body": {"string": zstd.compress(RESPONSE_JSON.encode())}}),
    "decoded.yaml": dump_vcr(
        response={"body": {"string": RESPONSE_JSON}, "headers": {"content-encoding": ["gzip"]}}
    ),
    "binary headers.yaml": dump_vcr(
        {"body": REQUEST_JSON.encode(), "headers": {"content-type": [b"application/json"]}}
    ),
    "old httpx.yaml": dump_vcr(response={"status": None, "status_code": 200, "content": RESPONSE_JSON}),
    "bytesio.yaml": dump_vcr_with_body(
        f"!!python/object/new:_io.BytesIO {{state: [!!binary {encode_base64(REQUEST_JSON)}, 0, null]}}"
    ),
    "iterator.yaml": dump_vcr_with_body(
        f"!!python/object/apply:builtins.iter {{args: [[!!binary {encode_base64(REQUEST_JSON)}]]}}"
    ),
    "ruby.yml": dump_vcr(
        {"method": "post", "body": {"string": REQUEST_JSON}},
        {"body": {"string": GZIP_RESPONSE}},
        "http_interactions",
    ).replace("!!binary", "!binary"),
    "ruby base64.yml": dump_vcr(
        {"body": {"base64_string": encode_base64(REQUEST_JSON)}}, root_key="http_interactions"
    ),
    "r.yml": dump_vcr(
        {"body": {"string": REQUEST_JSON}},
        {"status": 200, "body": {"string": RESPONSE_JSON}},
        "http_interactions",
    ),
    "cassetter.yaml": dump_vcr(
        {"body": {"type": "text", "content": REQUEST_JSON}},
        {"body": {"type": "binary", "content": GZIP_RESPONSE.hex()}},
    ),
    "go.yaml": yaml.safe_dump({"interactions": [GO]}),
    "langchain.yaml.gz": gzip.compress(yaml.safe_dump(LANGCHAIN).encode()),
    "vcr.json": json.dumps(yaml.safe_load(dump_vcr())),
    "windows.YAML": codecs.BOM_UTF8 + dump_vcr({"parsed_body": REQUEST}).replace("\n", "\r\n").encode(),
}


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_fixture(cli, name):
    key = add_fixture("Héllo\nyou", 9)
    write_file(name, LAYOUTS[name])
    (outcome,) = cli("import", ".", "--json", "--dir", "imported").json["calls"]
    assert (outcome["status"], outcome["key"], outcome["tokens"]) == ("imported", key, 9)


@pytest.mark.parametrize(("region", "colon"), [("us-east-1", ":"), ("<AWS_REGION>", "%3A")])
def test_bedrock_urls_and_betas_inside_the_body(cli, region, colon):
    inner = build_body("Hi", max_tokens=50, anthropic_version="bedrock-2023-05-31", anthropic_beta=["b-1"])
    url = f"https://bedrock-runtime.{region}.amazonaws.com/model/anthropic.claude-x-v1{colon}0/count-tokens"
    body = {"input": {"invokeModel": {"body": encode_base64(json.dumps(inner))}}}
    text = dump_vcr({"uri": url, "parsed_body": body}, {"parsed_body": {"inputTokens": 7}})
    assert cli("import", write_file("a.yaml", text), "--strict").code == 0
    (fixture,) = read_fixtures()
    assert (fixture["model"], fixture["betas"]) == ("anthropic.claude-x-v1:0", ["b-1"])
    assert (fixture["input_tokens"], fixture["endpoint"], fixture["request"]) == (
        7,
        "provider",
        build_body("Hi"),
    )


def test_yaml_tag_is_not_executed(cli):
    text = dump_vcr() + "extra: !!python/object/apply:os.mkdir [made]\n"
    assert cli("import", write_file("a.yaml", text)).code == 0
    assert not Path("made").exists()
    assert len(read_fixtures()) == 1


def build_alias_bomb():
    levels = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(12)]
    return "\n".join(["a0: &a0 [ha]", *levels])


UNREADABLE = {
    "aliases.yaml": (build_alias_bomb, "aliases expand"),
    "loop.yaml": (lambda: "interactions: &a [*a]", "undefined or recursive"),
    "bomb.yaml.gz": (lambda: gzip.compress(bytes(2**20)) * 4000, "more than 256 MB"),
    "cut.yaml.gz": (lambda: gzip.compress(dump_vcr().encode())[:-20], "invalid gzip"),
    "deep.yaml": (lambda: "a: " + "[" * 300 + "]" * 300, "more than 200 deep"),
    "deeper.yaml": (lambda: "a: " + "[" * 1_000_000, "nest"),
    "deep.json": (lambda: "[" * 1_000_000, "nested too deep"),
    "broken.yaml": (lambda: "a: b\nc: d: e", "in line 2"),
    "broken.toml": (lambda: "a = ", "not valid TOML"),
    "control.yaml": (lambda: "a: \x1b", "control character"),
    "utf16.yaml": (lambda: dump_vcr().encode("utf-16"), "UTF-16"),
    "latin.yaml": (lambda: dump_vcr({"parsed_body": REQUEST}).encode("cp1252"), "not UTF-8"),
    "lfs.yaml": (lambda: "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "empty.yaml": (str, "not a cassette"),
    "unpaired.yaml": (lambda: yaml.safe_dump(LANGCHAIN | {"responses": []}), "`responses` has 0"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_file_error_names_file_and_cause(cli, name):
    content, cause = UNREADABLE[name]
    result = cli("import", write_file(name, content()))
    assert (result.code, read_fixtures()) == (2, [])
    assert result.out.startswith(f"unreadable: {name}: ")
    assert cause in result.out


@pytest.mark.parametrize(
    ("side", "field", "value", "cause"),
    [
        ("response", "body", {"string": gzip.compress(bytes(2**21))}, "more than 1 MB"),
        ("response", "body", {"string": b"\x0b\x09\x80brotli"}, "other than gzip"),
        ("response", "body", {"string": zstd.compress(bytes(2**21))}, "more than 1 MB"),
        ("response", "body", {"string": zstd.compress(RESPONSE_JSON.encode())[:-4]}, "invalid zstd"),
        ("response", "status", None, "no status"),
        ("request", "body", None, "no body"),
        ("request", "body", "[]", "not a JSON object"),
        ("request", "body", '{"messages":' + "[" * 300 + "]" * 300 + "}", "more than 200 deep"),
        ("request", "body", '{"model": "\\ud800"}', "unprintable"),
        ("request", "parsed_body", {"messages": b"\xff"}, "a bytes value"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_call_that_cannot_be_read_is_skipped(cli, side, field, value, cause):
    broken = build_call("Broken")
    broken[side][field] = value
    result = cli("import", write_cassette(broken, "junk", {"request": 3}, build_call()))
    assert (result.code, len(read_fixtures())) == (0, 1)
    assert cause in result.out


def test_grpc_counts_are_reported_as_skipped(cli):
    calls = [{"request": {"method": "/google.cloud.aiplatform.v1.PredictionService/RawPredict"}}]
    write_file("a.yaml", yaml.safe_dump({"interactions": [], "grpc_interactions": calls}))
    assert "skipped: a.yaml: gRPC calls are not imported." in cli("import", ".").out


_AMBIGUOUS_SCALARS = st.sampled_from(
    ["no", "True", "12:30", "2024-01-02", "1e3", "1.5", "012", "~", "null", "", "<<"]
)
_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | _AMBIGUOUS_SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | _AMBIGUOUS_SCALARS, inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(_JSON)
def test_json_data_round_trips_through_yaml(data):
    written = yaml.safe_dump([data, data], sort_keys=False)
    assert json.dumps(parse_yaml(written)) == json.dumps([data, data])
