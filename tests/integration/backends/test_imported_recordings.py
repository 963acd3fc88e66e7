"""Real OpenAI and Gemini counts, imported with `tokvcr import` and replayed through their SDKs."""

import json
from typing import NamedTuple

import pytest

from tests.integration.backends.provider_routes import GenaiRoute, OpenAIRoute
from tests.support.cli import build_call, write_cassette
from tests.support.paths import RECORDINGS
from tokvcr.cli import main

pytestmark = [
    pytest.mark.skipif(not RECORDINGS.exists(), reason="the real recordings are not beside this checkout"),
    pytest.mark.usefixtures("endpoints"),
]


class RecordedCount(NamedTuple):
    url: str
    request: dict
    status: int
    response: dict


def read_rows(file_name):
    rows = map(json.loads, (RECORDINGS / file_name).read_text(encoding="utf-8").splitlines())
    return [row for row in rows if row["backend"] in ("openai", "gemini")]


def parse_count_row(row):
    return RecordedCount(*(row[name] for name in RecordedCount._fields))


def parse_sequence_row(row):
    """Rebuild the URL and the response, which sequences.jsonl omits."""
    if row["backend"] == "openai":
        response = {"object": "response.input_tokens", "input_tokens": row["input_total"]}
        return RecordedCount(
            "https://api.openai.com/v1/responses/input_tokens", row["request"], 200, response
        )
    prefix = (
        "aiplatform.googleapis.com/v1beta1/projects/p/locations/global/publishers/google"
        if "vertexai" in row["source"]
        else "generativelanguage.googleapis.com/v1beta"
    )
    url = f"https://{prefix}/models/{row['model']}:countTokens"
    return RecordedCount(url, row["request"], 200, {"totalTokens": row["input_total"]})


def import_counts(harness, counts):
    calls = [build_call(url=it.url, headers={}, status=it.status, reply=it.response) for it in counts]
    for call, count in zip(calls, counts, strict=True):
        call["request"]["body"] = json.dumps(count.request)
    import_cassettes(harness, [write_cassette(*calls)])


def import_cassettes(harness, paths):
    assert main(["import", "--errors", *map(str, paths)]) == 0
    assert harness.read_fixtures()


def count_with_sdk(count):
    if count.url.endswith("/input_tokens"):
        return OpenAIRoute().call(**count.request)
    model = count.url.rpartition("/")[2].removesuffix(":countTokens")
    config = dict(count.request.get("generateContentRequest", count.request))
    config.pop("model", None)
    contents = config.pop("contents")
    is_vertex = "/publishers/" in count.url
    if config and not is_vertex:
        # On the Developer API, the SDK sends a system instruction or tools only through `extra_body`.
        # Null unsets `contents`, which is mutually exclusive with `generateContentRequest`.
        config = {"http_options": {"extra_body": {"contents": None, **count.request}}}
    route = GenaiRoute("vertex-gemini" if is_vertex else "gemini")
    return route.call(None, model=model, contents=contents, config=config or None)


def assert_counts_replay(harness, counts):
    for count in counts:
        with harness.replaying(errors=count.status != 200):
            if count.status == 200:
                expected = count.response.get("totalTokens") or count.response["input_tokens"]
                assert count_with_sdk(count) == expected
                continue
            with pytest.raises(GenaiRoute().error_type) as raised:
                count_with_sdk(count)
            error = raised.value
            assert {"code": error.code, "message": error.message, "status": error.status} == count.response[
                "error"
            ]


def test_count_rows_import_and_replay(harness):
    counts = list(map(parse_count_row, read_rows("counts.jsonl")))
    assert len(counts) == 15
    import_counts(harness, counts)
    assert_counts_replay(harness, counts)


def test_sequence_rows_import_and_replay(harness):
    counts = [parse_sequence_row(row) for row in read_rows("sequences.jsonl") if row["operation"] == "count"]
    assert len(counts) == 9
    import_counts(harness, counts)
    assert_counts_replay(harness, counts)


def test_unchanged_cassettes_import_and_replay(harness):
    rows = [row for row in read_rows("counts.jsonl") if row["cassette"]]
    paths = {RECORDINGS / row["cassette"] for row in rows}
    assert (len(rows), len(paths)) == (14, 9)
    import_cassettes(harness, sorted(paths))
    assert_counts_replay(harness, map(parse_count_row, rows))
