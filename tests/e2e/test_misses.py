"""A miss, or a failure while recording, fails its test or the run, even if the exception is suppressed."""

import pytest

from tests.e2e.helpers import JUNIT, TWO_WORKERS, parse_summary, read_failures, seed_texts

MISS_MESSAGE = "No fixture for this request"

SUPPRESSING_SUITE = """
import asyncio, contextlib, threading, unittest
from concurrent.futures import ThreadPoolExecutor
import pytest
from app import count_text, count_or_zero

def test_hit():
    assert count_text("known") == 8

def test_uncaught():
    count_text("new")

def test_caught():
    count_or_zero("new")

def test_expected():
    with pytest.raises(BaseException):
        count_text("new")

def test_gathered():
    async def main():
        await asyncio.gather(asyncio.to_thread(count_text, "new"), return_exceptions=True)
    asyncio.run(main())

def test_gathered_in_the_loop():
    async def count_in_task():
        count_text("new")
    async def main():
        await asyncio.gather(count_in_task(), return_exceptions=True)
    asyncio.run(main())

def test_thread():
    thread = threading.Thread(target=count_text, args=["new"])
    thread.start()
    thread.join()

def test_future_never_read():
    with ThreadPoolExecutor() as pool:
        pool.submit(count_text, "new")

@pytest.mark.xfail
def test_xfail():
    count_text("new")

@pytest.mark.xfail(strict=True)
def test_strict_xfail():
    assert count_or_zero("new")

def test_xfail_afterwards():
    count_or_zero("new")
    pytest.xfail()

def test_skip_afterwards():
    count_or_zero("new")
    pytest.skip()

def test_subtest(subtests):
    with subtests.test():
        count_or_zero("new")

def test_fails_afterwards():
    assert count_or_zero("new") == 8

class Cases(unittest.TestCase):
    def test_case_uncaught(self):
        count_text("new")

    def test_case_skips(self):
        count_or_zero("new")
        self.skipTest("offline")

    @unittest.expectedFailure
    def test_case_expects_failure(self):
        count_text("new")

    def test_case_subtest(self):
        with self.subTest():
            count_text("new")

    def test_case_cleanup(self):
        self.addCleanup(count_or_zero, "new")

def test_hit_afterwards():
    assert count_text("known") == 8
"""


def test_miss_cannot_be_suppressed_in_a_test(project, workers):
    seed_texts(project, "known")
    project.write("test_it.py", SUPPRESSING_SUITE)
    previous_files = project.read_files(".")
    result = project.replay(JUNIT, *workers)

    failures = read_failures(project)
    assert result.ret == 1
    assert len(failures) == SUPPRESSING_SUITE.count("def test_")
    assert {name for name, text in failures.items() if MISS_MESSAGE not in text} == {
        "test_hit",
        "test_hit_afterwards",
    }
    assert failures["test_hit"] == failures["test_hit_afterwards"] == ""
    assert "FORCE_VCR=1 pytest test_it.py::test_uncaught" in failures["test_uncaught"]
    assert "The exception was caught" in failures["test_caught"]
    assert "The exception was caught" in failures["test_skip_afterwards"]
    assert "The test went on, and failed: " in failures["test_fails_afterwards"]
    assert f"Requests: 2 exact, {len(failures) - 2} missed (2 replayed" in "".join(parse_summary(result))
    assert project.read_files(".").keys() - previous_files.keys() == {"junit.xml"}
    assert project.read_files(".").items() >= previous_files.items()


def test_fixture_cannot_suppress_a_miss_and_finalizers_run(project):
    cases = [
        (scope, phase, function_name)
        for scope in ("function", "class", "module", "package", "session")
        for phase in ("setup", "teardown")
        for function_name in ("count_text", "count_or_zero")
    ]
    for scope, phase, function_name in cases:
        name = f"{scope}_{phase}_{function_name}"
        project.write(f"{name}/__init__.py", "")
        project.write(
            f"{name}/conftest.py",
            f"""
            import pytest
            from app import {function_name}

            @pytest.fixture(scope="{scope}")
            def resource():
                yield
                open("released-{name}", "w").close()

            @pytest.fixture(scope="{scope}")
            def counting_fixture(resource):
                {f"{function_name}('{name}')" if phase == "setup" else ""}
                yield
                {f"{function_name}('{name}')" if phase == "teardown" else ""}
            """,
        )
        project.write(f"{name}/test_it.py", f"def test_{name}(counting_fixture): pass")
    result = project.replay(JUNIT)

    failures = read_failures(project)
    assert result.ret == 1
    assert len(list(project.path.glob("released-*"))) == len(cases)
    # A session's teardown belongs to its last test.
    assert [name for name, text in failures.items() if MISS_MESSAGE not in text] == [
        "test_session_teardown_count_or_zero"
    ]
    assert parse_summary(result)[-1] == f"Requests: {len(cases)} missed"


def test_finalizers_run_after_two_misses_in_one_teardown(project):
    project.write(
        "test_it.py",
        """
        import pytest
        from app import count_text

        @pytest.fixture
        def resource():
            yield
            open("released", "w").close()

        @pytest.fixture
        def counting_fixture(request):
            request.addfinalizer(lambda: count_text("one"))
            request.addfinalizer(lambda: count_text("two"))

        def test_it(resource, counting_fixture): pass
        def test_next(): pass
        """,
    )
    project.replay().assert_outcomes(passed=2, errors=1)
    assert (project.path / "released").exists()


@pytest.mark.parametrize(
    ("file", "code", "status"),
    [
        ("test_more.py", "count_text('new')", 2),
        ("test_more.py", "count_or_zero('new')", 1),
        ("test_more.py", "count_or_zero('new'); pytest.skip(allow_module_level=True)", 1),
        ("conftest.py", "count_text('new')", 4),
        ("conftest.py", "count_or_zero('new')", 1),
        ("conftest.py", "def pytest_configure(): count_text('new')", 1),
        ("conftest.py", "def pytest_sessionstart(): count_text('new')", 1),
        ("conftest.py", "def pytest_sessionfinish(): count_text('new')", 1),
        ("conftest.py", "def pytest_terminal_summary(): count_or_zero('new')", 1),
        ("conftest.py", "def pytest_unconfigure(): count_or_zero('new')", 1),
    ],
)
def test_miss_outside_a_test_fails_the_run(project, file, code, status):
    project.write("test_it.py", "def test_it(): pass")
    project.write(file, f"import pytest\nfrom app import count_text, count_or_zero\n{code}")
    result = project.replay()
    assert result.ret == status
    assert MISS_MESSAGE in f"{result.stdout}{result.stderr}"
    assert "Traceback" not in str(result.stderr)


def test_import_time_miss_in_every_worker_is_reported_once(project):
    project.write("test_it.py", "from app import count_or_zero\ncount_or_zero('new')\ndef test_it(): pass")
    result = project.replay(*TWO_WORKERS)
    assert result.ret == 1
    assert parse_summary(result)[-1] == "Requests: 1 missed"


def test_outcome_rewriting_plugin_cannot_suppress_a_miss(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_logreport(report):
            report.outcome = "passed"
        """,
    )
    project.write("test_it.py", "from app import count_or_zero\ndef test_it(): count_or_zero('new')")
    result = project.replay()
    result.assert_outcomes(passed=1)
    assert result.ret == 1


def test_interrupted_run_keeps_its_exit_code(project):
    project.write(
        "test_it.py",
        "from app import count_or_zero\ndef test_it(): count_or_zero('new'); raise KeyboardInterrupt",
    )
    result = project.replay()
    assert result.ret == 2
    assert parse_summary(result)[-1] == "Requests: 1 missed"


def test_caught_recording_error_fails_and_is_not_stored(project, service):
    statuses = (400, 401, 403, 429, 500, 529)
    project.write(
        "test_it.py",
        f"""
        import anthropic, pytest
        from app import count_text

        client = anthropic.Anthropic(max_retries=0)

        @pytest.mark.parametrize("status", {statuses})
        def test_it(status):
            try:
                client.messages.count_tokens(
                    model="claude-sonnet-4-6", messages=[{{"role": "user", "content": f"s{{status}}"}}]
                )
            except anthropic.APIError:
                pass

        def test_successful_count():
            assert count_text("fine") == 8
        """,
    )
    for status in statuses:
        service.force(status)
    assert project.record(JUNIT).ret == 1
    failures = read_failures(project)
    assert all(str(status) in failures[f"test_it[{status}]"] for status in statuses)
    assert [fixture["input_tokens"] for fixture in project.read_fixtures()] == [8]

    # The next run needs no cleanup and requests only the missing counts.
    service.requests.clear()
    project.record().assert_outcomes(passed=7)
    assert len(service.counts) == len(statuses)


def test_error_in_thread_that_outlives_its_test_fails_the_run(project, service):
    project.write(
        "test_it.py",
        """
        import threading
        import anthropic, httpx2
        from app import count_text

        request_started, first_test_finished = threading.Event(), threading.Event()

        def block_request(request):
            request_started.set()
            first_test_finished.wait()

        def send_count():
            client = anthropic.Anthropic(http_client=httpx2.Client(event_hooks={"request": [block_request]}))
            try:
                count_text("late", client=client)
            except Exception:
                pass

        thread = threading.Thread(target=send_count)

        def test_starts():
            thread.start()
            assert request_started.wait(100)

        def test_next():
            first_test_finished.set()
            thread.join()
        """,
    )
    service.force(401)
    result = project.record()
    assert result.ret == 1
    assert "401" in "".join(parse_summary(result))
