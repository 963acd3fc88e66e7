"""Masked values neither hide growth nor cause a failure, in any comparison of a pytest run."""

import json
import shutil
import subprocess

import pytest

from tests.e2e.helpers import JUNIT, NEWER_MODEL, parse_summary, read_failures
from tests.support.cli import build_call, write_cassette
from tests.support.paths import CORPUS

FORMAT_1 = CORPUS / "format_1"
# The fake server counts the first as 9 tokens and the second as 36.
LOW_TOKEN_ID, HIGH_TOKEN_ID = "aaaaaaaa-aaaa-4aaa-aaaa-aaaaaaaaaaaa", "a1a1a1a1-a1a1-4a1a-a1a1-a1a1a1a1a1a1"
MEDIUM_TOKEN_ID = "a1a1a1aa-aaaa-4aaa-aaaa-aaaaaaaaaaaa"

SUITE = f"""
import subprocess, sys, uuid
import anthropic, pytest, tokvcr
from app import count_text

EXTRA = ""
MODEL = "claude-sonnet-4-6"

def test_file_listing(tmp_path):
    paths = [str(tmp_path / f"file{{index}}.txt") for index in range(100)]
    count_text("\\n".join(paths) + EXTRA).assert_baseline()

def test_repeated_fixed_id():
    count_text("{LOW_TOKEN_ID} " * 100 + str(uuid.uuid4()) + EXTRA).assert_baseline()

def test_id_and_path(tmp_path):
    count_text(f"Read {{tmp_path}}/order.txt for {{uuid.uuid4()}}" + EXTRA).assert_baseline()

def test_estimate():
    messages = [{{"role": "user", "content": " ".join(str(uuid.uuid4()) for _ in range(30)) + EXTRA * 3}}]
    tokvcr.estimate(model=MODEL, messages=messages).assert_baseline(inexact=True)

def test_child_process(tokens):
    subprocess.run([sys.executable, "child.py", f"Child {{uuid.uuid4()}}" + EXTRA], check=True)
    tokens.calls[0].assert_baseline()

@pytest.mark.tokvcr(baseline=True)
def test_total(tokens):
    with tokens.watch(), anthropic.Anthropic() as client:
        for text in ("Hello" + EXTRA, f"First {{uuid.uuid4()}}", f"Second {{uuid.uuid4()}}"):
            client.messages.create(model=MODEL, max_tokens=5, messages=[{{"role": "user", "content": text}}])
"""
CHILD = """
import os, sys, requests

requests.post(
    os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens",
    headers={"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"},
    json={"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": sys.argv[1]}]},
)
"""
SINGLE_TEST = """
from app import count_text

def test_order():
    count_text({text!r}).assert_baseline()
"""


def write_single_test(project, text):
    project.write("test_it.py", SINGLE_TEST.format(text=text))


def commit_all(project):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Record")):
        subprocess.run(["git", *identity, *arguments], cwd=project.path, check=True)


@pytest.fixture
def corpus_project(project):
    project.write("test_suite.py", (FORMAT_1 / "suite.py").read_bytes())
    project.write("pyproject.toml", (FORMAT_1 / "settings.toml").read_bytes())
    shutil.copytree(FORMAT_1 / "fixtures", project.path / "fixtures")
    return project


def test_new_random_values_change_nothing_and_one_added_word_fails(project):
    project.write("test_it.py", SUITE)
    project.write("child.py", CHILD)
    project.record().assert_outcomes(passed=6)
    recorded_files = project.read_files()

    assert project.record("--tokvcr-refresh").ret == 0
    assert project.read_files() == recorded_files

    project.edit("test_it.py", 'EXTRA = ""', 'EXTRA = " please"')
    project.record(JUNIT).assert_outcomes(failed=6)
    assert all("Tokens grew" in message for message in read_failures(project).values())


def test_longer_timestamp_format_is_a_miss_and_then_growth(project):
    write_single_test(project, "2027-01-05 09:30\n" * 200)
    project.record().assert_outcomes(passed=1)
    write_single_test(project, "2027-01-05T09:30:12.482913+00:00\n" * 200)
    project.replay().stdout.fnmatch_lines(["*No fixture for this request*"])
    for options in ((), ("--tokvcr-refresh",)):
        result = project.record(*options)
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["*Tokens grew*"])


def test_refresh_reports_one_token_of_drift_despite_other_values(project, service):
    write_single_test(project, f"Order {HIGH_TOKEN_ID}")
    project.record()
    normalized_tokens = project.read_fixtures()[0]["normalized_tokens"]
    write_single_test(project, f"Order {LOW_TOKEN_ID}")
    service.drift = 1
    result = project.record("--tokvcr-refresh")
    result.stdout.fnmatch_lines(["*Cause: the provider*"])
    result.stdout.fnmatch_lines([f"*{normalized_tokens}*{normalized_tokens + 1}*rewritten*test_order*"])
    assert project.read_fixtures()[0]["normalized_tokens"] == normalized_tokens + 1


def test_upgrade_gate_compares_normalized_counts(project):
    # The fake server counts 30% more on the newer model.
    write_single_test(project, f"Order {HIGH_TOKEN_ID}")
    project.record()
    write_single_test(project, f"Order {LOW_TOKEN_ID}")
    upgrade = f"--tokvcr-upgrade={NEWER_MODEL}"
    assert project.record(upgrade, "--tokvcr-max-growth=20%").ret == 1
    assert project.replay(upgrade, "--tokvcr-max-growth=40%").ret == 0


def test_diff_shows_one_added_word_despite_a_lower_count_as_sent(project):
    write_single_test(project, f"Order {HIGH_TOKEN_ID}")
    project.record()
    commit_all(project)
    write_single_test(project, f"Order {LOW_TOKEN_ID} please")
    project.record("--tokvcr-accept")
    result = project.run_cli("diff", "HEAD", "--exit-code")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["* +1 *grown*test_order*"])


def test_allowance_for_an_import_never_covers_longer_text(project):
    project.run_cli("import", write_cassette(build_call(f"My order {MEDIUM_TOKEN_ID}", 25)))
    write_single_test(project, f"My order {MEDIUM_TOKEN_ID}")
    project.replay("--tokvcr-accept").assert_outcomes(passed=1)

    write_single_test(project, f"My order {LOW_TOKEN_ID} now")
    project.record().assert_outcomes(failed=1)

    write_single_test(project, f"Order {HIGH_TOKEN_ID.replace('a1a1a1a1a1a1', 'aaaaaaaaaaaa')}")
    result = project.record()
    result.assert_outcomes(passed=1)
    assert "allowance of 14 tokens" in "".join(parse_summary(result))


def test_import_conflict_gets_no_allowance_for_values_that_are_equal(project):
    fixed_ids = f"{LOW_TOKEN_ID} " * 100
    path = write_cassette(
        build_call(fixed_ids + MEDIUM_TOKEN_ID, 1000), build_call(fixed_ids + HIGH_TOKEN_ID, 1100)
    )
    assert project.run_cli("import", path).ret == 1
    path = write_cassette(
        build_call(fixed_ids + MEDIUM_TOKEN_ID, 1000), build_call(fixed_ids + HIGH_TOKEN_ID, 1010)
    )
    assert project.run_cli("import", path).ret == 0


def test_refresh_upgrades_format_1_fixtures_and_their_baselines(corpus_project):
    project = corpus_project
    commit_all(project)
    assert project.record("--tokvcr-refresh").ret == 0
    assert project.run_cli("diff", "HEAD", "--exit-code").ret == 0
    assert project.replay("--tokvcr-prune").ret == 0
    assert {fixture["version"] for fixture in project.read_fixtures()} == {2}
    masked_baselines = [baseline for baseline in project.read_baselines() if baseline.get("masked")]
    assert masked_baselines
    assert all("normalized_tokens" in baseline for baseline in masked_baselines)


def test_format_1_baseline_accepts_a_new_recording_of_the_same_text(corpus_project):
    for path in corpus_project.path.glob("fixtures/token-count-*.json"):
        path.unlink()
    corpus_project.record("-k", "test_masked_values").assert_outcomes(passed=4)


def test_format_1_baseline_rejects_longer_text_and_accepts_shorter_text(corpus_project):
    project = corpus_project
    project.edit("test_suite.py", "was opened at ", "was first opened at ")
    project.record("-k", "test_masked_values").assert_outcomes(failed=4)
    project.edit("test_suite.py", "was first opened at ", "opened at ")
    project.record("-k", "test_masked_values").assert_outcomes(passed=4)


def test_model_change_is_the_cause_against_a_format_1_baseline(corpus_project):
    corpus_project.edit("test_suite.py", '"claude-sonnet-4-6"', f'"{NEWER_MODEL}"')
    result = corpus_project.record("-k", "(test_plain or test_masked_values) and direct")
    assert result.stdout.str().count("Cause: the model changed") == 2


def test_refresh_of_an_import_adds_a_normalized_count(project):
    project.run_cli("import", write_cassette(build_call(f"My order {MEDIUM_TOKEN_ID}", 25)))
    write_single_test(project, f"My order {LOW_TOKEN_ID}")
    project.replay("--tokvcr-accept").assert_outcomes(passed=1)
    assert project.record("--tokvcr-refresh").ret == 0
    assert project.read_baselines()[0]["normalized_tokens"] == project.read_fixtures()[0]["normalized_tokens"]


def test_format_1_baseline_rejects_a_longer_date_format(corpus_project):
    corpus_project.edit(
        "test_suite.py", "timespec='microseconds')", "timespec='microseconds').replace('+', '000+')"
    )
    result = corpus_project.record("-k", "test_masked_values")
    result.assert_outcomes(failed=4)
    assert "Cause: the provider" not in result.stdout.str()


def test_import_with_sorted_keys_matches_any_order_until_a_refresh(project):
    tools = [{"name": "find", "input_schema": {"type": "object", "properties": {"zone": {}, "id": {}}}}]
    interaction = build_call("Hello", 400, tools=tools)
    interaction["request"]["parsed_body"] = json.loads(interaction["request"].pop("body"))
    project.run_cli("import", write_cassette(interaction))
    project.write(
        "test_it.py",
        f"from app import count_text\ndef test_it(): assert count_text('Hello', tools={tools}) == 400",
    )
    project.replay().assert_outcomes(passed=1)
    project.record("--tokvcr-refresh")
    project.replay().assert_outcomes(failed=1)
