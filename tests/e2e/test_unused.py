"""A suite that makes no count loads few modules, prints nothing and writes nothing, until it makes one."""

import json

import pytest

from tests.e2e.helpers import JUNIT, read_failures, seed_sizes

# Packages included. Raise it only for a module that every pytest run needs.
MAX_STARTUP_MODULES = 19
HEAVY_MODULES = {
    *("anthropic", "boto3", "botocore", "google.auth", "grpc", "httpx", "httpx2"),
    *("genai_prices", "jinja2", "PIL", "rich", "yaml"),
}

DUMP_MODULES_AT_EXIT = """
import atexit, json, os, sys

@atexit.register
def dump_modules():
    with open(f"modules-{os.getpid()}.json", "w") as file:
        json.dump(sorted(sys.modules), file)
"""

UNUSED_SUITE = """
import subprocess, sys, pytest

def test_passed(tmp_path_factory): subprocess.run([sys.executable, "-c", ""], check=True)
def test_skipped(): pytest.skip()

@pytest.mark.xfail
def test_xfailed(): assert False
"""

FIRST_USE_SUITE = """
import os, subprocess, sys, threading, pytest
from app import count_or_zero

CHILD = [sys.executable, "child.py"]

def count_in_thread():
    thread = threading.Thread(target=count_or_zero, args=["new"])
    thread.start()
    thread.join()

def count_in_fork():
    if not (pid := os.fork()):
        count_or_zero("new")
        os._exit(0)
    os.waitpid(pid, 0)

@pytest.fixture(scope="module")
def shared():
    yield
    {shared_teardown}

@pytest.fixture(scope="session")
def shared_by_session():
    {shared_setup}

def test_before(shared):
    assert "tokvcr.plugin.run" not in sys.modules

def test_first_use(shared_by_session, subtests):
    {body}

def test_after(): pass
"""
CHILD_SCRIPT = """
import contextlib, tokvcr

with contextlib.suppress(tokvcr.FixtureMiss), tokvcr.use() as tokens:
    tokens.count(model="claude-opus-4-7", messages=[{"role": "user", "content": "new"}])
"""
COUNT = "count_or_zero('new')"


@pytest.fixture(autouse=True)
def disable_preloading(project):
    project.preloads_sdks = False


def read_module_names(project):
    """Return the set of imported modules for each process of the run."""
    return [set(json.loads(file.read_text())) for file in project.path.glob("modules-*.json")]


def test_unused_plugin_imports_few_modules_and_has_no_output(project, workers):
    project.write("conftest.py", DUMP_MODULES_AT_EXIT)
    project.write("test_it.py", UNUSED_SUITE)
    result = project.replay("-q", *workers)
    result.assert_outcomes(passed=1, skipped=1, xfailed=1)
    assert "tokvcr" not in f"{result.stdout}{result.stderr}"
    assert not (project.path / "fixtures").exists()
    assert len(read_module_names(project)) == (3 if workers else 1)
    for module_names in read_module_names(project):
        assert module_names.isdisjoint(
            {*HEAVY_MODULES, "msgspec", "tokvcr.reports", "tokvcr.models", "tokvcr.checks"}
        )
        own_names = sorted(name for name in module_names if name.partition(".")[0] == "tokvcr")
        assert "tokvcr.plugin" in own_names
        assert len(own_names) <= MAX_STARTUP_MODULES, " ".join(own_names)


def test_replay_imports_no_sdk_price_table_or_report_library(project):
    seed_sizes(project, 100)
    project.write(
        "test_it.py", "from app import count_sized\ndef test_it(): count_sized(100).assert_baseline()"
    )
    project.replay("--tokvcr-accept")
    project.write("conftest.py", DUMP_MODULES_AT_EXIT)
    project.replay().assert_outcomes(passed=1)
    (module_names,) = read_module_names(project)
    assert module_names.isdisjoint(HEAVY_MODULES)


@pytest.mark.parametrize(
    ("location", "statement", "failed_test"),
    [
        ("body", COUNT, "test_first_use"),
        ("body", f"with subtests.test(): pass\n    {COUNT}", "test_first_use"),
        ("body", "count_in_thread()", "test_first_use"),
        ("body", "count_in_fork()", "test_first_use"),
        ("body", "subprocess.run(CHILD)", "test_first_use"),
        ("shared_setup", COUNT, "test_first_use"),
        ("shared_setup", "subprocess.run(CHILD)", "test_first_use"),
        ("shared_teardown", COUNT, "test_after"),
    ],
)
def test_caught_miss_that_loads_the_run_fails_only_its_test(project, location, statement, failed_test):
    statements = dict.fromkeys(("body", "shared_setup", "shared_teardown"), "pass") | {location: statement}
    project.write("child.py", CHILD_SCRIPT)
    project.write("test_it.py", FIRST_USE_SUITE.format(**statements))
    assert project.replay(JUNIT).ret == pytest.ExitCode.TESTS_FAILED
    failures = {name: text for name, text in read_failures(project).items() if text}
    assert list(failures) == [failed_test]
    assert "No fixture for this request" in failures[failed_test]


def test_loading_preserves_the_run_description_and_earlier_outcomes(project):
    project.write(
        "test_it.py",
        """
        import os, sys, pytest

        def test_passed(): pass
        def test_skipped(): pytest.skip()

        def test_load(monkeypatch):
            from tokvcr import state
            from tokvcr.engine.ipc import decode_run

            def decode_values(description):
                settings, options, scope, queue = decode_run(description)
                return settings, options, vars(scope), queue.path

            assert "tokvcr.plugin.run" not in sys.modules
            description = os.environ["TOKVCR_RUN"]
            monkeypatch.setenv("TOKVCR_RUN", "")
            monkeypatch.setenv("FORCE_VCR", "1")
            session = state.get_current_session()
            assert os.environ["TOKVCR_RUN"] == ""
            assert not session.options.is_recording
            assert decode_values(session.describe_run()) == decode_values(description)
            assert session.scope.test == "test_it.py::test_load"
            coverage = session.get_coverage()
            assert coverage["passed"] == ["test_it.py::test_passed"]
            assert coverage["skipped"] == ["test_it.py::test_skipped"]
            assert coverage["complete"] == ["test_it.py"]
        """,
    )
    project.replay("--basetemp=temp").assert_outcomes(passed=2, skipped=1)


def test_miss_that_loads_the_run_in_teardown_skips_no_other_finalizer(project):
    project.write(
        "test_it.py",
        """
        from pathlib import Path
        from app import count_text

        def test_it(request):
            request.addfinalizer(Path("finalized").touch)
            request.addfinalizer(lambda: count_text("new"))
        """,
    )
    project.replay().assert_outcomes(passed=1, errors=1)
    assert (project.path / "finalized").exists()
