"""Tracking fails a test whose requests no longer read the prompt cache."""

import pytest

from tests.e2e.helpers import JUNIT, TWO_WORKERS, read_failures
from tests.e2e.test_tracking import CLIENT, REPORT, read_report

SUITE = """
import datetime
import os
import uuid
from client import generate

IS_CHANGED = "CHANGED" in os.environ
POLICY = "Refunds need a receipt and the original packaging. " * 700
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}

def send_turn(turn_count, label="", has_breakpoint=True, policy=POLICY):
    texts = [f"Message {index}" for index in range(2 * turn_count - 1)]
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": [{"type": "text", "text": text}]}
        for index, text in enumerate(texts)
    ]
    if has_breakpoint:
        messages[-1]["content"][0] |= BREAKPOINT
    generate("", system=[{"type": "text", "text": f"Order {label}. {policy}"}], messages=messages)

def test_uuid():
    session_id = uuid.uuid4()
    for turn_count in (1, 2, 3):
        send_turn(turn_count, uuid.uuid4() if IS_CHANGED else session_id)

def test_timestamp():
    start = datetime.datetime.now().replace(microsecond=123456)
    for turn_count in (1, 2):
        send_turn(turn_count, start + datetime.timedelta(seconds=turn_count * IS_CHANGED))

def test_breakpoint():
    for turn_count in (1, 2):
        send_turn(turn_count, has_breakpoint=not IS_CHANGED)

def test_order():
    for turn_count in (3, 1, 2) if IS_CHANGED else (1, 2, 3):
        send_turn(turn_count)

def test_coincident_timestamps():
    start = datetime.datetime.now().replace(microsecond=0)
    for turn_count in (1, 2):
        send_turn(turn_count, start + datetime.timedelta(seconds=turn_count * IS_CHANGED))

def test_fewer_turns():
    for turn_count in (1,) if IS_CHANGED else (1, 2, 3):
        send_turn(turn_count)

def test_no_cache_data():
    session_id = uuid.uuid4()
    for turn_count in (1, 2):
        send_turn(turn_count, session_id if IS_CHANGED else uuid.uuid4())

def test_below_cache_minimum():
    for turn_count in (1, 2):
        send_turn(turn_count, uuid.uuid4() if IS_CHANGED else uuid.UUID(int=2**127, version=4), policy="")

def test_no_breakpoint():
    generate("Hello")
"""
CHANGED = {"CHANGED": "1"}
LOSSES = ["test_breakpoint", "test_timestamp", "test_uuid"]


@pytest.fixture
def project(project):
    project.write("client.py", CLIENT)
    project.write("test_it.py", SUITE)
    project.write_settings(track=True)
    return project


def list_cached_tests(project):
    return [entry["test"].partition("::")[2] for entry in project.read_baselines() if "cache" in entry]


def test_a_cache_loss_fails_until_it_is_accepted(project):
    project.replay("--tokvcr-accept").assert_outcomes(passed=9)
    stable_tests = ["test_coincident_timestamps", "test_fewer_turns", "test_order"]
    assert list_cached_tests(project) == sorted(LOSSES + stable_tests)

    result = project.replay(JUNIT, REPORT, env=CHANGED)
    result.assert_outcomes(passed=6, failed=3)
    failures = read_failures(project)
    for name in LOSSES:
        assert "no longer read the cached prefix" in failures[name]
        assert "per 1,000 runs" in failures[name]
    assert "+ Order " in failures["test_uuid"]
    assert "breakpoint" in failures["test_breakpoint"]
    rows = [row for row in read_report(project)["baselines"] if row.get("failed")]
    assert [row["cause"] for row in rows] == ["cache"] * 3
    result.stdout.fnmatch_lines(["*= tokvcr =*", "*cache*"])

    project.replay("--tokvcr-accept", env=CHANGED).assert_outcomes(passed=9)
    assert list_cached_tests(project) == ["test_coincident_timestamps", "test_no_cache_data", "test_order"]
    project.replay(env=CHANGED).assert_outcomes(passed=9)


def test_neither_recording_nor_renaming_accepts_a_cache_loss(project):
    project.record("-k", "uuid").assert_outcomes(passed=1)
    baselines = project.read_baselines()
    assert project.record("-k", "uuid", env=CHANGED).ret == 1
    project.edit("test_it.py", "def test_uuid", "def test_renamed_uuid")
    assert project.record("-k", "uuid", env=CHANGED).ret == 1
    assert project.read_baselines() == baselines


def test_the_report_has_a_cache_row_for_each_tracked_or_watching_test(project):
    project.write_settings(track=True, on_miss="estimate")
    project.write(
        "test_watch.py",
        """
        import pytest
        from test_it import send_turn

        @pytest.mark.tokvcr(track=False)
        def test_watch(tokens):
            with tokens.watch():
                send_turn(1)
                send_turn(2)
        """,
    )
    result = project.replay("--tokvcr-accept", REPORT, *TWO_WORKERS, "-k", "uuid or no_breakpoint or watch")
    result.assert_outcomes(passed=3)
    rows = {row["test"].partition("::")[2]: row for row in read_report(project)["cache"]}
    assert {name: [turn["read_tokens"] > 0 for turn in row["turns"]] for name, row in rows.items()} == {
        "test_uuid": [False, True, True],
        "test_no_breakpoint": [False],
        "test_watch": [False, True],
    }
    assert rows["test_uuid"]["usd"] > rows["test_no_breakpoint"]["usd"] > 0
