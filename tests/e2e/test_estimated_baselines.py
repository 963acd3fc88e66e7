"""A contributor with no key edits a prompt and accepts the estimate. A maintainer then records it."""

import json

from tests.e2e.helpers import JUNIT, read_failures
from tests.integration.cli.test_diff import commit_all, run_git

SYSTEM = "You are a support agent. Keep each answer short and polite, and end it with a question."
ADDED = " Always mention the return policy."
TESTS = """
import pathlib
import anthropic, pytest

REQUEST = {"model": "claude-sonnet-4-6", "system": pathlib.Path("system.txt").read_text()}

def build_messages(text):
    return [{"role": "user", "content": text}]

def send_request(text):
    anthropic.Anthropic().messages.create(max_tokens=9, messages=build_messages(text), **REQUEST)

def test_one():
    send_request("Hello")

def test_many():
    for index in range(9):
        send_request(f"Where is order {index}?")

def test_explicit(tokens):
    tokens.count(messages=build_messages("Goodbye"), **REQUEST).assert_baseline()

@pytest.mark.tokvcr(baseline=True)
def test_marked(tokens):
    tokens.count(messages=build_messages("Thanks"), **REQUEST)
"""


def read_sources(project):
    return {baseline.get("source", "api") for baseline in project.read_baselines()}


def test_estimate_is_accepted_then_replaced_by_a_count(project, service, monkeypatch):
    monkeypatch.chdir(project.path)
    run_git("init")
    project.write_settings(track=True, on_miss="estimate")
    project.write("system.txt", SYSTEM)
    project.write("test_it.py", TESTS)

    def run_offline(*args):
        count_requests = len(service.counts)
        result = project.run(*args, env=service.env())
        assert len(service.counts) == count_requests
        return result

    run_offline(JUNIT).assert_outcomes(failed=4)
    assert all("offline: pytest --tokvcr-accept" in text for text in read_failures(project).values())
    assert project.record().ret == 0
    assert (len(project.read_baselines()), read_sources(project)) == (5, {"api"})
    commit_all()

    project.write("system.txt", SYSTEM + ADDED)
    run_offline(JUNIT, "--tokvcr-report=report.json").assert_outcomes(failed=4)
    assert all("Tokens grew" in text and ADDED in text for text in read_failures(project).values())
    rows = json.loads((project.path / "report.json").read_bytes())["baselines"]
    assert len({tuple(row["diff"]) for row in rows}) == 1

    assert run_offline("--tokvcr-accept").ret == 0
    assert read_sources(project) == {"estimate"}
    committed_rows = json.loads(project.run_cli("diff", "--json").stdout.str())["baselines"]
    assert [(row["change"], row["diff"]) for row in committed_rows] == [("grown", rows[0]["diff"])] * 5
    accepted = project.read_files()
    project.edit("test_it.py", "test_one", "test_renamed")
    assert run_offline().ret == 0
    project.edit("test_it.py", "test_renamed", "test_one")
    project.write("system.txt", "You are a support agent.")
    assert run_offline().ret == 0
    project.write("system.txt", SYSTEM + ADDED)
    assert project.read_files() == accepted

    service.force(200, {"input_tokens": 500})
    project.record(JUNIT)
    failures = {name: text for name, text in read_failures(project).items() if text}
    assert list(failures) == ["test_one"]
    assert "well above the estimate that was accepted" in failures["test_one"]
    estimated = [item["test"] for item in project.read_baselines() if item.get("source") == "estimate"]
    assert estimated == ["test_it.py::test_one"]
    run_offline().assert_outcomes(passed=3, failed=1)
