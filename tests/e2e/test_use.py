"""`tokvcr.use()` in unittest, in scripts and inside pytest."""

import pytest

from tests.e2e.helpers import (
    JUNIT,
    parse_summary,
    read_baseline_tokens,
    read_failures,
    seed_sizes,
    seed_texts,
)

RECORDING = {"FORCE_VCR": "1"}

UNITTEST_SUITE = """
import unittest
import tokvcr

def count_sized(tokens, size):
    messages = [{"role": "user", "content": "word " * (size - 7)}]
    return tokens.count(model="claude-sonnet-4-6", messages=messages)

class Cases(unittest.TestCase):
    def setUp(self):
        self.tokens = self.enterContext(tokvcr.use(accept=False))

    def test_prompt(self):
        count = count_sized(self.tokens, 100).assert_baseline()
        self.assertEqual(self.tokens.calls, [count])
"""


def test_unittest_and_pytest_share_a_baseline(project):
    seed_sizes(project, 100, 120)
    project.write("test_it.py", UNITTEST_SUITE)
    assert "No baseline for test_it.py::Cases::test_prompt" in str(
        project.run_python("-m", "unittest").stderr
    )
    assert project.run_python("-m", "unittest", env=RECORDING).ret == 0
    assert read_baseline_tokens(project) == {"Cases::test_prompt": 100}
    assert project.replay().ret == 0

    project.edit("test_it.py", "100", "120")
    result = project.run_python("-m", "unittest", env=RECORDING)
    assert result.ret == 1
    result.stderr.fnmatch_lines(["*100 -> 120*", "To accept it, run once with tokvcr.use(accept=True)."])
    project.edit("test_it.py", "accept=False", "accept=True")
    assert project.run_python("-m", "unittest").ret == 0
    assert read_baseline_tokens(project) == {"Cases::test_prompt": 120}

    project.write("test_it.py", UNITTEST_SUITE)
    result = project.run_python("-m", "unittest")
    assert result.ret == 0
    result.stderr.fnmatch_lines(["*120*100*shrunk*test_prompt"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("test_prompt", "test_renamed"), ("Cases", "Renamed"), ("assert_baseline()", "assert_baseline('new')")],
)
def test_rename_does_not_hide_growth_in_unittest(project, old, new):
    seed_sizes(project, 100, 120)
    project.write("test_it.py", UNITTEST_SUITE)
    project.run_python("-m", "unittest", env=RECORDING)
    project.write("test_it.py", UNITTEST_SUITE.replace(old, new).replace("100", "120"))
    result = project.run_python("-m", "unittest", env=RECORDING)
    assert result.ret == 1
    assert "which is no longer checked: 100 -> 120" in str(result.stderr)
    assert read_baseline_tokens(project) == {"Cases::test_prompt": 100}


def test_unittest_cannot_hide_a_miss_or_overwrite_a_baseline(project):
    seed_sizes(project, 100, 120)
    project.write(
        "test_it.py",
        """
        import unittest
        import tokvcr

        def count_ignoring_errors(tokens):
            try:
                tokens.count(model="claude-sonnet-4-6", messages=[{"role": "user", "content": "new"}])
            except BaseException:
                pass

        class MethodContext(unittest.TestCase):
            def test_caught(self):
                with tokvcr.use() as tokens:
                    count_ignoring_errors(tokens)

            def test_skipped(self):
                with tokvcr.use() as tokens:
                    count_ignoring_errors(tokens)
                    self.skipTest("offline")

            def test_second_baseline(self):
                with tokvcr.use(accept=True) as tokens:
                    for size in (100, 120):
                        messages = [{"role": "user", "content": "word " * (size - 7)}]
                        tokens.count(model="claude-sonnet-4-6", messages=messages).assert_baseline()

        class ClassContext(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.tokens = cls.enterClassContext(tokvcr.use())

            def test_it(self):
                count_ignoring_errors(self.tokens)
        """,
    )
    result = project.run_python("-m", "unittest")
    assert "FAILED (failures=1, errors=3)" in result.errlines
    assert "has checked an unnamed baseline already" in str(result.stderr)


SCRIPT = """
import sys
import tokvcr

def count_text(tokens, text):
    return tokens.count(model="claude-sonnet-4-6", messages=[{"role": "user", "content": text}])

with tokvcr.use("counts") as tokens:
    count_text(tokens, "one").assert_baseline("short")
with tokvcr.use("counts") as tokens:
    print(count_text(tokens, "one two").assert_baseline("long"))
    try:
        list(count_text(tokens, text) for text in sys.argv[1:])
    except BaseException:
        sys.exit(0)
"""


def test_script_records_replays_and_cannot_suppress_a_miss(project):
    project.write("script.py", SCRIPT)
    assert project.run_python("script.py", env=project.recording_env).ret == 0
    names = [(entry["test"], entry["name"]) for entry in project.read_baselines("counts")]
    assert names == [("script.py::<module>", "long"), ("script.py::<module>", "short")]
    result = project.run_python("script.py")
    assert (result.ret, result.outlines, result.errlines) == (0, ["9"], [])

    result = project.run_python("script.py", "new")
    assert result.ret == 1
    assert "No fixture for this request" in str(result.stderr)


def test_custom_directory_in_pytest_uses_run_options(project, service):
    project.write(
        "test_it.py",
        """
        import pytest, tokvcr
        EXTRA = 0

        @pytest.mark.parametrize("word_count", [10, 20])
        def test_it(word_count):
            with tokvcr.use("other") as tokens:
                messages = [{"role": "user", "content": "word " * (word_count + EXTRA)}]
                tokens.count(model="claude-sonnet-4-6", messages=messages).assert_baseline()
        """,
    )
    project.record().assert_outcomes(passed=2)
    assert project.read_files() == {}

    project.edit("test_it.py", "EXTRA = 0", "EXTRA = 1")
    project.record(JUNIT).assert_outcomes(failed=2)
    assert "pytest --tokvcr-accept 'test_it.py::test_it[10]'" in read_failures(project)["test_it[10]"]
    project.replay("--tokvcr-accept").assert_outcomes(passed=2)
    assert [entry["tokens"] for entry in project.read_baselines("other")] == [18, 28]

    service.drift = -1
    result = project.record("--tokvcr-refresh")
    assert result.ret == 1
    assert "2 drifted" in parse_summary(result)[-1]


def test_pruning_keeps_fixtures_of_use_block_in_disabled_test(project):
    seed_texts(project, "one")
    project.write(
        "test_it.py",
        """
        import pytest
        from app import use

        @pytest.mark.tokvcr(enabled=False)
        def test_it():
            with use() as tokens:
                messages = [{"role": "user", "content": "one"}]
                tokens.count(model="claude-sonnet-4-6", messages=messages).assert_baseline()
        """,
    )
    project.record()
    previous_files = project.read_files()
    assert read_baseline_tokens(project) == {"test_it": 8}
    assert project.replay("--tokvcr-prune").ret == 0
    assert project.read_files() == previous_files
