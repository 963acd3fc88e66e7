"""Tracking: a baseline for each test that sends a generation request, with no change to the test."""

import json

import pytest

from tests.e2e.helpers import JUNIT, NEWER_MODEL, TWO_WORKERS, compute_expected_count, read_failures
from tests.support.builders import MODEL

CLIENT = f"""
import anthropic

try:
    import httpx2 as httpx
except ImportError:
    import httpx

SUFFIX = ""
REPLY = {{
    "id": "msg_1", "type": "message", "role": "assistant", "model": {MODEL!r}, "content": [],
    "usage": {{"input_tokens": 1, "output_tokens": 1}},
}}

def generate(text, **fields):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=REPLY))
    client = anthropic.Anthropic(api_key="dummy", http_client=httpx.Client(transport=transport))
    fields.setdefault("messages", [{{"role": "user", "content": text + SUFFIX}}])
    assert client.messages.create(model={MODEL!r}, max_tokens=10, **fields).id == "msg_1"
"""
ADDED_SENTENCE = " Always answer in rhyming couplets."
REPORT = "--tokvcr-report=report.json"


@pytest.fixture
def project(project):
    project.write("client.py", CLIENT)
    project.write_settings(track=True)
    return project


def add_sentence(project):
    project.edit("client.py", 'SUFFIX = ""', f"SUFFIX = {ADDED_SENTENCE!r}")


def read_report(project):
    return json.loads((project.path / "report.json").read_bytes())


def list_baselines(project):
    return [(entry["test"].partition("::")[2], entry["name"]) for entry in project.read_baselines()]


def list_failed_tests(project):
    return sorted(name for name, message in read_failures(project).items() if message)


def test_imported_usage_gates_a_cassette_that_is_replayed_without_body_matching(project, service):
    project.write_settings()
    project.plugins.append("recording")
    project.write(
        "test_it.py",
        f"""
        import anthropic
        import pytest

        SYSTEM = "You are a support agent."

        @pytest.mark.vcr(filter_headers=["x-api-key"])
        @pytest.mark.parametrize("stream", [False, True])
        def test_answer(stream):
            client = anthropic.Anthropic(api_key={service.account.api_key!r}, base_url={service.url!r})
            messages = [{{"role": "user", "content": f"Question {{stream}}"}}]
            response = client.messages.create(
                model={MODEL!r}, max_tokens=10, system=SYSTEM, messages=messages, stream=stream
            )
            assert list(response)

        def test_no_request(): pass
        """,
    )
    project.run("--record-mode=once").assert_outcomes(passed=3)
    assert project.run_cli("init").ret == 0
    project.replay("--tokvcr-accept").assert_outcomes(passed=3)
    assert [entry["source"] for entry in project.read_baselines()] == ["usage", "usage"]
    stored_files = project.read_files()
    project.replay(REPORT).assert_outcomes(passed=3)
    output_counts = [turn["output_tokens"] for row in read_report(project)["cache"] for turn in row["turns"]]
    assert output_counts == [fixture["usage"]["output"] for fixture in project.read_fixtures()]

    project.edit("test_it.py", "support agent.", f"support agent.{ADDED_SENTENCE}")
    project.replay(JUNIT).assert_outcomes(passed=1, failed=2)
    assert "rhyming couplets" in read_failures(project)["test_answer[True]"]
    assert project.read_files() == stored_files

    project.replay("--tokvcr-accept").assert_outcomes(passed=3)
    assert [entry["source"] for entry in project.read_baselines()] == ["estimate", "estimate"]
    project.replay().assert_outcomes(passed=3)
    assert service.counts == []


def test_each_request_is_checked_once_or_reported_as_untracked(project):
    project.write(
        "test_it.py",
        """
        import multiprocessing
        import unittest
        from concurrent.futures import ThreadPoolExecutor
        import pytest
        from client import generate

        @pytest.fixture
        def function_fixture():
            generate("setup")
            yield
            generate("teardown")

        @pytest.fixture(scope="module")
        def module_fixture(): generate("module")

        def test_function_fixture(function_fixture): pass
        def test_module_fixture(module_fixture): pass
        def test_no_request(): pass
        def test_repeated(): generate("same"), generate("same")

        def test_thread():
            with ThreadPoolExecutor() as pool:
                pool.submit(generate, "thread").result()

        def test_child_process():
            process = multiprocessing.get_context("fork").Process(target=generate, args=["child"])
            process.start()
            process.join()

        def test_mutated_after_the_call():
            messages = [{"role": "user", "content": "before"}]
            generate("", messages=messages)
            messages[0]["content"] = "a longer text after the call"

        def test_watch(tokens):
            with tokens.watch() as sent:
                generate("watched")
            assert tokens.calls == sent

        def test_own_baseline(tokens):
            with tokens.watch() as sent:
                generate("own")
            sent[0].assert_baseline("own")

        @pytest.mark.tokvcr(baseline=True)
        def test_marker_and_watch(tokens):
            with tokens.watch():
                generate("marker")

        @pytest.mark.tokvcr(baseline=True)
        def test_marker_only(): generate("marker")

        @pytest.mark.tokvcr(track=False)
        def test_excluded(): generate("excluded")

        @pytest.mark.tokvcr(enabled=False)
        def test_disabled(): generate("disabled")

        def test_skipped():
            generate("skipped")
            pytest.skip()

        @pytest.mark.xfail
        def test_xfailed():
            generate("xfailed")
            assert False

        class Cases(unittest.TestCase):
            def test_case(self): generate("case")
        """,
    )
    project.record().assert_outcomes(passed=14, skipped=1, xfailed=1)
    tracked_texts = {
        "Cases::test_case": ["case"],
        "test_child_process": ["child"],
        "test_function_fixture": ["setup"],
        "test_marker_only": ["marker"],
        "test_mutated_after_the_call": ["before"],
        "test_repeated": ["same", "same"],
        "test_thread": ["thread"],
        "test_watch": ["watched"],
    }
    expected = {
        (test, "tracked requests"): sum(map(compute_expected_count, texts))
        for test, texts in tracked_texts.items()
    } | {
        ("test_own_baseline", "own"): compute_expected_count("own"),
        ("test_marker_and_watch", "largest"): compute_expected_count("marker"),
        ("test_marker_and_watch", "total"): compute_expected_count("marker"),
    }
    tokens = [entry["tokens"] for entry in project.read_baselines()]
    assert dict(zip(list_baselines(project), tokens, strict=True)) == expected

    project.replay(REPORT, *TWO_WORKERS).assert_outcomes(passed=14, skipped=1, xfailed=1)
    report = read_report(project)
    assert sum(row.get("calls", 1) for row in report["counts"]) == 11
    assert report["untracked"] == {
        "sent after the test's body": 1,
        "sent by a class, module or session fixture": 1,
        "the test failed or was skipped": 2,
    }

    add_sentence(project)
    project.replay(JUNIT, "-k", "not watch and not own")
    unchanged = ("test_watch", "test_mutated_after_the_call")
    expected_failures = [test.removeprefix("Cases::") for test in tracked_texts if test not in unchanged]
    assert list_failed_tests(project) == expected_failures


def test_only_the_option_or_marker_enables_tracking_without_the_setting(project):
    project.write_settings()
    project.write(
        "test_it.py",
        """
        import pytest
        from client import generate

        def test_unmarked(): generate("one")

        @pytest.mark.tokvcr(track=True)
        def test_marked(): generate("two")

        def test_failing():
            generate("three")
            assert False, "its own failure"
        """,
    )
    project.replay("--tokvcr-accept").assert_outcomes(passed=2, failed=1)
    assert [test for test, _ in list_baselines(project)] == ["test_marked"]

    project.replay("--tokvcr-track", JUNIT).assert_outcomes(passed=1, failed=2)
    failures = read_failures(project)
    assert "--tokvcr-accept" in failures["test_unmarked"]
    assert "its own failure" in failures["test_failing"]
    assert "baseline" not in failures["test_failing"]


def test_a_baseline_without_a_request_is_kept_and_fails_if_the_request_became_untracked(project):
    project.write(
        "test_it.py",
        """
        import os
        import pytest
        from client import generate

        MODE = os.environ.get("MODE")

        @pytest.fixture(scope="module" if MODE == "changed" else "function")
        def response(): generate("moved")

        def test_moved(response): pass

        def test_conditional():
            if MODE != "changed":
                generate("conditional")
        """,
    )
    project.replay("--tokvcr-accept").assert_outcomes(passed=2)
    result = project.replay(JUNIT, env={"MODE": "changed"})
    assert list_failed_tests(project) == ["test_moved"]
    assert "sent by a class, module or session fixture" in read_failures(project)["test_moved"]
    result.stdout.fnmatch_lines(["*sent no request: test_it.py::test_conditional*"])

    project.replay("--tokvcr-accept", "--tokvcr-prune", env={"MODE": "changed"}).assert_outcomes(passed=2)
    assert project.read_baselines() == []


def test_mocks_and_invalid_requests_affect_neither_recording_nor_the_upgrade_preview(project):
    project.preloads_tokvcr = False
    project.write(
        "test_it.py",
        """
        import socket
        from unittest import mock
        from client import generate

        def test_mocks(monkeypatch):
            generate("mocked")
            monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
            monkeypatch.setattr(socket.socket, "connect", mock.Mock(side_effect=OSError))
            monkeypatch.setattr("builtins.open", mock.mock_open(read_data="text"))
            monkeypatch.setattr("json.loads", mock.Mock())

        def test_invalid():
            for messages in ([], "text", [None], [{"role": "user"}], [{"content": [1]}], None):
                generate("", messages=messages, system=5, tools=[3])
        """,
    )
    upgrade = f"--tokvcr-upgrade={NEWER_MODEL}"
    assert project.record(upgrade).ret == 0
    assert project.replay(upgrade, REPORT).ret == 0
    [row] = [row for row in read_report(project)["upgrades"] if row["test"].endswith("test_mocks")]
    assert (row["before"], row["model_after"]) == (compute_expected_count("mocked"), NEWER_MODEL)

    baselines = project.read_baselines()
    add_sentence(project)
    project.replay("-k", "mocks").assert_outcomes(passed=1, errors=1)
    project.record("-k", "mocks").assert_outcomes(passed=1, errors=1)
    assert project.read_baselines() == baselines


def test_the_marker_budget_applies_and_xfail_does_not_hide_growth(project):
    project.write(
        "test_it.py",
        """
        import pytest
        from client import generate

        @pytest.mark.tokvcr(within=100)
        def test_over_budget(): generate("word " * 200)

        @pytest.mark.xfail
        def test_xpassed(): generate("text")
        """,
    )
    project.replay("--tokvcr-accept", *TWO_WORKERS).assert_outcomes(failed=1, xpassed=1)
    assert list_baselines(project) == [("test_xpassed", "tracked requests")]
    add_sentence(project)
    project.replay("-k", "xpassed").assert_outcomes(failed=1)
