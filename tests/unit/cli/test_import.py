"""Which calls are imported, and how the others are reported."""

import json
from pathlib import Path

import pytest

import tokvcr
from tests.support.builders import MODEL, build_body, build_request
from tests.support.cli import (
    COUNT_URL,
    add_fixture,
    build_call,
    get_fixture_path,
    read_fixtures,
    write_cassette,
)

REFUSAL = {"type": "error", "error": {"type": "invalid_request_error", "message": "Too long."}}


def read_counts():
    return sorted(fixture["input_tokens"] for fixture in read_fixtures())


def test_directory_is_searched_and_other_calls_are_ignored(cli):
    other = build_call(url="https://api.openai.com/v1/responses", reply={"usage": {"input_tokens": 5}})
    write_cassette(
        build_call("a", 1), other, build_call("a", 1), name="tests/cassettes/nested directory/One.YML"
    )
    write_cassette(build_call("b", 2), name="tests/cassettes/two.yaml")
    write_cassette(build_call("c", 3), name="tests/env/lib/three.yaml")
    Path("tests/env/pyvenv.cfg").touch()
    Path("tests/config.yaml").write_text("{not: [a cassette")
    Path("tests/urls.json").write_text(json.dumps([COUNT_URL]))

    assert cli("import", "tests", "--dry-run").out == "Read 4 files (dry run): 2 imported, 1 repeated.\n"
    assert not Path("fixtures").exists()
    assert cli("import", "tests") == (0, "Read 4 files into fixtures: 2 imported, 1 repeated.\n", "")
    assert read_counts() == [1, 2]
    assert cli("import", "tests").out == "Read 4 files into fixtures: 3 already there.\n"


def test_imported_fixture_equals_recorded_fixture(cli):
    file = get_fixture_path(add_fixture("Hello", 9))
    recorded = file.read_bytes()
    file.unlink()
    interaction = build_call("Hello", 9, headers={"X-Api-Key": ["sk-planted"], "Cookie": "planted=1"})
    interaction["response"]["headers"] = {"anthropic-organization-id": ["planted"]}
    cli("import", write_cassette(interaction))
    assert file.read_bytes() == recorded.replace(b'"recorded_by": "test"', b'"recorded_by": "external"')


def test_conflicting_fixture_is_not_overwritten(cli):
    add_fixture("Hello", 9)
    result = cli("import", write_cassette(build_call("Hello", 10), build_call("Other", 4)))
    assert (result.code, read_counts()) == (1, [4, 9])
    assert "call 1: A cassette has 10 tokens. The fixture has 9 tokens." in result.out


def test_invalid_fixture_is_not_overwritten(cli):
    file = get_fixture_path(add_fixture("Hello", 9))
    file.write_text("{")
    assert (cli("import", write_cassette(build_call())).code, file.read_text()) == (1, "{")


@pytest.mark.parametrize("second", [build_call(tokens=10), build_call(status=400, reply=REFUSAL)])
def test_conflicting_counts_are_not_stored(cli, second):
    result = cli(
        "import",
        write_cassette(build_call(), build_call(), name="a.yaml"),
        write_cassette(second, name="b.yaml"),
    )
    assert (result.code, read_fixtures()) == (1, [])
    assert "9 tokens in a.yaml, call 1 and" in result.out
    assert "3 in conflict" in result.out


@pytest.mark.parametrize(("second", "expected"), [(42, [40]), (140, [])])
def test_masked_values_may_differ_by_their_allowance(cli, second, expected):
    first = build_call("Order 0b0e7a52-5d6c-4f0e-9d5b-1f2a3b4c5d6e", 40)
    cli("import", write_cassette(first, build_call("Order 7f9c2ba4-e88f-4a0b-8c3d-9e8f7a6b5c4d", second)))
    assert read_counts() == expected


@pytest.mark.parametrize(
    ("failed", "reason"),
    [
        (build_call(status=429, reply=REFUSAL), "HTTP 429"),
        (build_call(status=401, reply=REFUSAL), "HTTP 401"),
        (build_call(status=400, reply={"error": {"message": "Your credit balance is too low."}}), "HTTP 400"),
        (build_call(tokens=0), "has no count"),
        (build_call(tokens="9"), "has no count"),
    ],
)
def test_transient_error_or_invalid_count_is_skipped_without_conflict(cli, failed, reason):
    result = cli("import", write_cassette(failed, build_call()), "--errors")
    assert (result.code, read_counts()) == (0, [9])
    assert result.out.startswith("skipped: cassette.yaml, call 1: ")
    assert reason in result.out


def test_error_is_stored_redacted_only_with_errors_option(cli):
    reply = {"error": {"type": "invalid_request_error", "message": "Too long for wrkspc-planted-value."}}
    file = write_cassette(
        build_call(status=400, reply=reply, headers={"anthropic-workspace-id": ["wrkspc-planted-value"]})
    )
    result = cli("import", file)
    assert (read_fixtures(), "pass --errors" in result.out, "planted" in result.out) == ([], True, False)
    cli("import", file, "--errors")
    (fixture,) = read_fixtures()
    assert fixture["error"]["status"] == 400
    assert "planted" not in json.dumps(fixture)


def test_stored_beta_header_is_part_of_key(cli):
    headers = {"Anthropic-Beta": ["b-2,token-counting-2024-11-01", "b-1"]}
    result = cli("import", write_cassette(build_call(headers=headers)), "--strict", "--beta", "ignored")
    assert "not kept" not in result.out
    with tokvcr.use("fixtures") as tokens:
        assert tokens.count(model=MODEL, betas=["b-1", "b-2"], **build_body("Hello")) == 9


@pytest.mark.parametrize("interaction", [build_call(headers={}), build_call(url=f"{COUNT_URL}?beta=true")])
def test_missing_beta_header_follows_strict_and_beta_options(cli, interaction):
    file = write_cassette(interaction)
    assert "Pass its betas with --beta" in cli("import", file, "--strict").out
    assert read_fixtures() == []

    assert "not kept" not in cli("import", file, "--beta", "b-1").out
    assert [fixture["betas"] for fixture in read_fixtures()] == [["b-1"]]

    assert "match only a call with no betas" in cli("import", file, "--dir", "plain").out
    with tokvcr.use("plain") as tokens:
        assert tokens.count(**build_request("Hello")) == 9
    with pytest.raises(tokvcr.FixtureMiss), tokvcr.use("plain") as tokens:
        tokens.count(model=MODEL, betas=["b-1"], **build_body("Hello"))


@pytest.mark.parametrize(
    "interaction",
    [
        build_call(headers={}, context_management={"edits": []}),
        build_call(
            headers={}, status=400, reply={"error": {"message": "Unexpected value for anthropic-beta."}}
        ),
    ],
)
def test_response_that_requires_missing_beta_is_skipped(cli, interaction):
    assert "--beta" in cli("import", write_cassette(interaction), "--errors").out
    assert read_fixtures() == []


def test_edited_request_is_skipped(cli):
    length = len(json.dumps(build_request("Héllo"), separators=(",", ":"), ensure_ascii=False).encode())
    headers = {"Content-Length": [str(length)], "anthropic-version": ["1"]}
    calls = (
        build_call("Héllo", 1, headers=headers),
        build_call("Héllo there", 2, headers=headers),
        build_call("[FILTERED]", 3),
    )
    outcomes = cli("import", write_cassette(*calls), "--json").json["calls"]
    assert read_counts() == [1]
    assert "was edited" in outcomes[1]["reason"]
    assert "[FILTERED]" in outcomes[2]["reason"]


def test_backend_option_applies_only_to_custom_endpoints(cli):
    behind_gateway = build_call("a", 1, url="https://llm.example.com/v1/messages/count_tokens")
    cli("import", write_cassette(behind_gateway, build_call("b", 2)), "--backend", "foundry")
    assert sorted(
        (entry["input_tokens"], entry["backend"], entry["endpoint"]) for entry in read_fixtures()
    ) == [
        (1, "foundry", "custom"),
        (2, "direct", "provider"),
    ]


def test_unreadable_file_does_not_stop_the_others(cli):
    result = cli("import", "gone.yaml", "pyproject.toml", write_cassette(build_call()))
    assert (result.code, read_counts()) == (2, [9])
    assert "unreadable: gone.yaml: No such file" in result.out
    assert "unreadable: pyproject.toml: it is not a cassette" in result.out


def test_directory_without_cassettes_is_reported(cli, root):
    (root / "data").mkdir()
    (root / "data/settings.json").write_text("{}")
    assert cli("import", "data") == (0, "Found no cassette with a count call or usage in 1 file.\n", "")
