"""`tokvcr count` with recording, against the fake server."""

import json
from pathlib import Path

import pytest

import tokvcr
from tests.support.builders import MODEL, build_body, build_request
from tests.support.cli import get_only_row, read_fixtures
from tests.support.fake_server.counting import compute_fake_count

TEXT = "Réponds en français.\n用中文回答。\n"
NEWER_MODEL = "claude-opus-4-8"


def test_estimates_then_records_then_replays(count, connected):
    estimate = get_only_row(count(TEXT))
    assert (estimate["source"], estimate["key"]) == ("estimate", None)
    assert estimate["tokens"] == tokvcr.estimate(**build_request(TEXT))
    assert (connected.counts, read_fixtures()) == ([], [])

    recorded = get_only_row(count(TEXT, record=True))
    assert recorded["tokens"] == compute_fake_count(**build_request(TEXT))
    assert (recorded["source"], recorded["recorded"], recorded["custom_endpoint"]) == ("api", True, True)

    assert (
        get_only_row(count(TEXT)) == get_only_row(count(TEXT, record=True)) == recorded | {"recorded": False}
    )
    assert len(connected.counts) == 1


def test_count_shares_fixture_with_tokens_count(count, connected):
    tokens = get_only_row(count(TEXT.replace("\n", "\r\n"), record=True))["tokens"]
    with tokvcr.use("fixtures") as counter:
        assert counter.count(**build_request(Path("prompt.txt").read_text("utf-8"))) == tokens


@pytest.mark.parametrize("backend", ["bedrock", "vertex", "foundry"])
def test_other_backends(count, cli, connected, backend):
    model = "anthropic.claude-sonnet-4-6" if backend == "bedrock" else MODEL
    result = cli("count", "-", "--json", "-m", model, "--backend", backend, stdin=b"Hi", record=True)
    assert get_only_row(result)["tokens"] == compute_fake_count(**build_request("Hi"))
    assert [fixture["backend"] for fixture in read_fixtures()] == [backend]


def test_request_file_cannot_enable_fallback(count, connected):
    connected.force(400, message="No.")
    assert count(json.dumps(build_body("Hi", fallback=True)), record=True).code == 2
    assert [call.kind for call in connected.requests] == ["count"]


def test_thinking_is_translated_for_another_model(cli, connected):
    request = build_request("Hi", thinking={"type": "enabled", "budget_tokens": 2000})
    row = get_only_row(
        cli("count", "-", "--json", "-m", NEWER_MODEL, stdin=json.dumps(request).encode(), record=True)
    )
    assert read_fixtures()[0]["request"]["thinking"]["type"] == "adaptive"
    assert "adaptive" in row["notes"][0]


def test_recording_error_aborts_without_estimate(cli, root, connected):
    for name in "ab":
        (root / name).write_text(name)
    connected.force(401)
    result = cli("count", "a", "b", "--json", "-m", MODEL, record=True)
    assert (result.code, result.json["counts"], read_fixtures(), len(connected.counts)) == (2, [], [], 1)
    assert "401" in result.err
