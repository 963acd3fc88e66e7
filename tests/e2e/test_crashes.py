"""After an aborted recording, stored files are valid and the next run requests only missing counts."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.e2e.helpers import (
    JUNIT,
    TWO_WORKERS,
    parse_summary,
    read_baseline_tokens,
    read_failures,
    seed_sizes,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")


def test_sigkill_at_random_times_leaves_valid_files(project, service):
    kill_count, request_count = 25, 1000
    project.write("kill_recorder.py", Path(__file__).with_name("kill_recorder.py").read_bytes())
    result = project.run_python(
        "kill_recorder.py", str(kill_count), str(request_count), env=project.recording_env
    )
    assert result.ret == 0
    statuses, fixtures, baselines = zip(*map(json.loads, result.outlines), strict=True)
    assert statuses == (-signal.SIGKILL,) * kill_count
    assert list(baselines) == sorted(baselines)
    assert project.run_cli("check").ret == 0

    service.requests.clear()
    total_count = fixtures[-1] + 5
    project.write(
        "test_it.py",
        f"""
        from app import count_sized
        def test_it():
            for size in range(8, 8 + {total_count}):
                assert count_sized(size) == size
        """,
    )
    project.record().assert_outcomes(passed=1)
    assert len(service.counts) == 5
    project.replay("--tokvcr-prune")
    assert not list((project.path / "fixtures").glob("*.tmp"))


def test_killed_run_keeps_fixtures_of_unfinished_test(project, service):
    project.write(
        "test_it.py",
        """
        import os
        from app import count_sized

        def test_it():
            for size in range(10, 25):
                count_sized(size).assert_baseline(str(size))
                if size == 20: os.kill(os.getpid(), 9)
        """,
    )
    assert project.record().ret == -signal.SIGKILL
    assert len(project.read_fixtures()) == 11
    project.edit("test_it.py", "size == 20", "False")
    assert project.record().ret == 0
    assert len(service.counts) == len(project.read_baselines()) == 15


LIMIT_FILE_SIZE = """
import resource, signal

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
"""


def test_write_error_leaves_no_partial_file(project, service):
    seed_sizes(project, 10)
    project.write(
        "test_it.py",
        """
        from app import count_sized, count_or_zero
        def test_earlier(): count_sized(10).assert_baseline()
        def test_small(): count_sized(20)
        def test_large(): count_or_zero("word " * 2000)
        def test_baselines():
            for name in "abcdefghijklmnop": count_sized(10).assert_baseline(name)
        """,
    )
    project.record("-k", "earlier")
    previous_files = project.read_files()
    project.write("conftest.py", LIMIT_FILE_SIZE)
    result = project.record("-s", "-p", "no:cacheprovider", env={"PYTHONDONTWRITEBYTECODE": "1"})
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["Cannot write *token-parts*File too large*"])
    result.stdout.fnmatch_lines(["Cannot write *token-tests*.json: File too large*"])
    assert project.read_files().items() > previous_files.items()
    # One fixture, and the keys of test_small and test_baselines.
    assert (len(project.read_files()), len(project.read_baselines())) == (len(previous_files) + 3, 1)

    project.write("conftest.py", "")
    service.requests.clear()
    assert project.record().ret == 0
    assert len(service.counts) == 1


def test_transient_error_fails_only_affected_counts(project, service):
    statuses = (429, 500, 529)
    seed_sizes(project, 10)
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_sized

        @pytest.mark.parametrize("size", [10, 429, 500, 529, 20])
        def test_it(size):
            import anthropic
            assert count_sized(size, client=anthropic.Anthropic(max_retries=0)) == size
        """,
    )
    for status in statuses:
        service.force(status, headers={"retry-after": "0"})
    project.record(JUNIT).assert_outcomes(passed=2, failed=3)
    assert all(f"{status}" in read_failures(project)[f"test_it[{status}]"] for status in statuses)
    assert sorted(fixture["input_tokens"] for fixture in project.read_fixtures()) == [10, 20]

    service.requests.clear()
    project.record().assert_outcomes(passed=5)
    assert len(service.counts) == 3


def test_worker_crash_is_reported_and_other_baselines_are_saved(project):
    seed_sizes(project, 100)
    project.write("test_a.py", "import os\ndef test_crash(): os.kill(os.getpid(), 9)")
    project.write(
        "test_b.py", "from app import count_sized\ndef test_it(): count_sized(100).assert_baseline()"
    )
    result = project.record(*TWO_WORKERS)
    assert result.ret == 1
    assert "A worker crashed" in "".join(parse_summary(result))
    assert read_baseline_tokens(project) == {"test_it": 100}
