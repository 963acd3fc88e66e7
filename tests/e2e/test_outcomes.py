"""A failed check cannot be hidden, and only a test that passed changes its baselines."""

import pytest

from tests.e2e.helpers import (
    JUNIT,
    TWO_WORKERS,
    parse_summary,
    read_baseline_tokens,
    read_failures,
    seed_sizes,
)

RECORDING = {"FORCE_VCR": "1"}
RERUNS = ("-p", "rerunfailures", "--reruns", "1")

HEADER = """
import contextlib, itertools, multiprocessing, os, threading, unittest
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import pytest, tokvcr
from app import count_sized

SIZE = int(os.environ.get("SIZE", 100))

def check(size=SIZE): count_sized(size).assert_baseline()
def exceed_budget(): count_sized(100).assert_within(50)

FORK = multiprocessing.get_context("fork")

def run_in_child(target):
    process = FORK.Process(target=target)
    process.start()
    process.join()
    assert process.exitcode == 0

def run_in_thread(target):
    thread = threading.Thread(target=target)
    thread.start()
    thread.join()
"""

HIDDEN = """
def test_thread(): run_in_thread(check)

def test_executor():
    with ThreadPoolExecutor() as executor: executor.submit(check)

def test_caught():
    with contextlib.suppress(AssertionError): check()

def test_caught_in_child():
    def catch_failure():
        with contextlib.suppress(AssertionError): count_sized(SIZE).assert_within(100)
    run_in_child(catch_failure)

def test_caught_then_skipped():
    try: check()
    except AssertionError: pytest.skip()

@pytest.mark.xfail
def test_xfail(): check()

@pytest.mark.xfail
@pytest.mark.tokvcr(baseline=True)
def test_xfail_marker(): count_sized(SIZE)

@pytest.fixture
def suppressing_fixture():
    with contextlib.suppress(AssertionError): check()

def test_setup(suppressing_fixture): pass

def test_teardown(request): request.addfinalizer(lambda: run_in_thread(check))

def test_budget(): run_in_thread(lambda: count_sized(SIZE).assert_within(100))

def test_other_directory():
    with tokvcr.use("other"), contextlib.suppress(AssertionError):
        tokvcr.estimate(model="claude-sonnet-4-6", messages=[{"role": "user", "content": "word " * SIZE}]
            ).assert_within(9999 if SIZE == 100 else 1)

sizes = itertools.chain([SIZE], itertools.repeat(100))
def test_first_attempt(): check(next(sizes))
"""


def test_hidden_check_failure_fails_its_test(project):
    seed_sizes(project, 100, 150)
    project.write("test_it.py", HEADER + HIDDEN)
    assert project.record().ret == 0
    before = project.read_baselines()
    result = project.replay(JUNIT, *RERUNS, *TWO_WORKERS, env={"SIZE": "150"})
    assert result.ret == 1
    messages = read_failures(project)
    assert len(messages) == HIDDEN.count("def test_")
    assert all(messages.values()), messages
    assert "100 -> 150" in messages["test_thread"]
    assert "50 over the budget" in messages["test_caught_in_child"]
    assert "100 -> 150" in messages["test_first_attempt"]
    assert project.read_baselines() == before


def test_expected_check_failure_passes(project):
    seed_sizes(project, 100)
    project.write(
        "test_it.py",
        HEADER
        + """
# First, so that no check has failed in this process yet.
def test_process_pool():
    with ProcessPoolExecutor(1, FORK) as executor, pytest.raises(AssertionError):
        executor.submit(exceed_budget).result()

def test_expected_in_child(): run_in_child(lambda: pytest.raises(AssertionError, exceed_budget))

def test_context():
    with pytest.raises(AssertionError, match="100"): exceed_budget()

def test_callable(): pytest.raises(AssertionError, exceed_budget)

def test_future():
    with ThreadPoolExecutor() as executor: future = executor.submit(exceed_budget)
    with pytest.raises(AssertionError): future.result()

def test_wrapped():
    with pytest.raises(ValueError):
        try: exceed_budget()
        except AssertionError as error: raise ValueError from error

def test_group():
    with pytest.RaisesGroup(AssertionError):
        try: exceed_budget()
        except AssertionError as error: raise ExceptionGroup("", [error]) from None

@pytest.mark.xfail
def test_unrelated_xfail(): assert count_sized(100).assert_within(100) == 0

attempts = itertools.count()
def test_unrelated_rerun(): assert count_sized(100).assert_within(100) and next(attempts)

class Cases(unittest.TestCase):
    def test_context(self):
        with self.assertRaisesRegex(AssertionError, "100"): exceed_budget()

    def test_callable(self): self.assertRaises(AssertionError, exceed_budget)
""",
    )
    result = project.replay(*RERUNS)
    assert result.ret == 0
    result.assert_outcomes(passed=10, xfailed=1)


@pytest.mark.parametrize(
    "conftest",
    [
        "with contextlib.suppress(AssertionError): exceed_budget()",
        """
@pytest.fixture(autouse=True)
def failing(): exceed_budget()

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report): report.outcome = "passed"
""",
    ],
    ids=["caught at import", "outcome rewritten"],
)
def test_check_failure_without_a_failed_report_fails_the_run(project, conftest):
    seed_sizes(project, 100)
    project.write("conftest.py", HEADER + conftest)
    project.write("test_it.py", "def test_it(): pass")
    result = project.replay()
    assert (result.ret, "Problems" in parse_summary(result)) == (1, True)


NOT_PASSING = """
def finish(action):
    if SIZE != 100: action()

def test_passes(): check()
def test_fails(): check(); finish(pytest.fail)
def test_skips(): check(); finish(pytest.skip)
def test_teardown_fails(request): check(); request.addfinalizer(lambda: finish(pytest.fail))

def test_subtest_fails(subtests):
    check()
    with subtests.test(): finish(pytest.fail)

def count(tokens):
    messages = [{"role": "user", "content": "word " * (SIZE - 7)}]
    return tokens.count(model="claude-sonnet-4-6", messages=messages)

@pytest.mark.parametrize("directory", [None, "other"])
def test_block(directory):
    with tokvcr.use(directory, accept=True) as tokens: count(tokens).assert_baseline()
    finish(pytest.fail)

def test_interrupted(): check(); finish(lambda: pytest.exit("interrupted"))
"""


@pytest.mark.parametrize(
    ("size", "options"), [(80, ()), (150, ("--tokvcr-accept",))], ids=["record", "accept"]
)
def test_only_a_passed_test_changes_its_baselines(project, size, options):
    seed_sizes(project, 100, size)
    project.write("test_it.py", HEADER + NOT_PASSING)
    assert project.record().ret == 0
    before = read_baseline_tokens(project)
    assert len(before) == 7
    project.record(*options, env={"SIZE": str(size)})
    assert read_baseline_tokens(project) == before | {"test_passes": size}
    assert [entry["tokens"] for entry in project.read_baselines("other")] == [100]


def test_xfailing_test_gets_a_missing_baseline_and_changes_it_only_by_accept(project):
    seed_sizes(project, 100, 80, 150)
    project.write("test_it.py", HEADER + "@pytest.mark.xfail\ndef test_it(): check(); assert False")
    assert [project.record(env={"SIZE": size}).ret for size in ("100", "80", "150")] == [0, 0, 1]
    assert read_baseline_tokens(project) == {"test_it": 100}
    assert project.replay("--tokvcr-accept", env={"SIZE": "150"}).ret == 0
    assert read_baseline_tokens(project) == {"test_it": 150}


def test_crashed_worker_keeps_the_changes_of_its_passed_tests(project):
    seed_sizes(project, 100)
    project.write(
        "test_it.py", HEADER + "def test_a(): check()\ndef test_b(): check(); os.kill(os.getpid(), 9)"
    )
    assert project.record("-p", "xdist", "-n", "1").ret == 1
    assert read_baseline_tokens(project) == {"test_a": 100}


def write_cases(project, body):
    project.write(
        "test_it.py",
        HEADER
        + """
class Base(unittest.TestCase):
    def setUp(self): self.tokens = self.enterContext(tokvcr.use())

    def count(self):
        messages = [{"role": "user", "content": "word " * (SIZE - 7)}]
        return self.tokens.count(model="claude-sonnet-4-6", messages=messages)
"""
        + body,
    )


def test_only_a_passed_unittest_case_changes_its_baselines(project):
    seed_sizes(project, 100, 80)
    write_cases(
        project,
        """
    def test_passes(self): self.count().assert_baseline()
    def test_fails(self): self.assertEqual(self.count().assert_baseline(), 100)

    def test_skips(self):
        if self.count().assert_baseline() != 100: self.skipTest("")

    def test_subtest_fails(self):
        with self.subTest(): self.assertEqual(self.count().assert_baseline(), 100)
""",
    )
    assert project.run_python("-m", "unittest", env=RECORDING).ret == 0
    before = read_baseline_tokens(project)
    assert len(before) == 4
    project.run_python("-m", "unittest", env=RECORDING | {"SIZE": "80"})
    assert read_baseline_tokens(project) == before | {"Base::test_passes": 80}


def test_hidden_check_failure_fails_a_unittest_case_once(project):
    seed_sizes(project, 100)
    write_cases(
        project,
        """
    def exceed_budget(self): self.count().assert_within(50)

    def test_plain(self): self.exceed_budget()
    def test_thread(self): run_in_thread(self.exceed_budget)
    def test_expected(self): self.assertRaises(AssertionError, self.exceed_budget)

    def test_caught(self):
        with contextlib.suppress(AssertionError): self.exceed_budget()

    @unittest.expectedFailure
    def test_expected_failure(self): self.exceed_budget()
""",
    )
    result = project.run_python("-m", "unittest")
    failed = sorted(line.split()[1] for line in result.errlines if line.startswith(("FAIL:", "ERROR:")))
    assert failed == ["test_caught", "test_expected_failure", "test_plain", "test_thread"]


@pytest.mark.parametrize(
    "ending", ["run_in_thread(lambda: count.assert_within(50))", "1 / 0", "exit(1)", "exit(0)"]
)
def test_only_a_successful_script_changes_its_baselines(project, ending):
    seed_sizes(project, 100)
    script = (
        "with tokvcr.use(accept=True) as tokens:\n    count = tokens.count(**REQUEST).assert_baseline()\n"
    )
    request = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": "word " * 93}]}
    project.write("script.py", f"{HEADER}REQUEST = {request}\n{script}    {ending}\n")
    expected = (0, {"<module>": 100}) if ending == "exit(0)" else (1, {})
    assert (project.run_python("script.py").ret, read_baseline_tokens(project)) == expected


def test_secret_in_a_baseline_name_is_not_stored(project):
    seed_sizes(project, 100)
    secret = "sk-ant-api03-" + "aB3x" * 20
    project.write("test_it.py", HEADER + f"def test_it(): count_sized(100).assert_baseline({secret!r})")
    assert project.record().ret == 0
    assert secret not in str(project.read_files())
    assert project.replay().ret == 0


def test_marker_advice_for_a_fallback_count_works(project):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.tokvcr(baseline=True)
        def test_it(tokens):
            image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
            messages = [{"role": "user", "content": [image]}]
            count = tokens.count(model="claude-sonnet-4-6", messages=messages, max_tokens=1, fallback=True)
            assert count.source == "fallback"
        """,
    )
    project.record(JUNIT)
    advice = "@pytest.mark.tokvcr(baseline=True, inexact=True)"
    assert advice in read_failures(project)["test_it"]
    project.edit("test_it.py", "@pytest.mark.tokvcr(baseline=True)", advice)
    assert project.record().ret == 0
    assert [entry["source"] for entry in project.read_baselines()] == ["fallback", "fallback"]
