"""Child processes record and replay as part of the test that started them."""

import json
import multiprocessing
import subprocess
import sys

import pytest

from tests.e2e.helpers import compute_expected_count

# requests imports in a fraction of the time that an SDK takes, and every child imports it again.
APP = """
    import os, sys, requests

    def count_text(text):
        response = requests.post(
            "URL/v1/messages/count_tokens",
            headers={"x-api-key": "API_KEY", "anthropic-version": "2023-06-01"},
            json={"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": text}]},
        )
        return response.json()["input_tokens"]

    def count_or_zero(text):
        try:
            return count_text(text)
        except BaseException:
            return 0

    if __name__ == "__main__":
        print(count_or_zero(sys.argv[1]))
"""
SUITE = """
    import asyncio, multiprocessing, os, subprocess, sys
    from concurrent.futures import ProcessPoolExecutor
    from functools import partial
    from unittest import mock

    import pytest

    import app

    MINIMAL_ENV = {name: os.environ[name] for name in ("PYTHONPATH", "NETWORK_GUARD_LOG")}

    def run_with_inherited_env(text):
        return subprocess.check_output([sys.executable, "app.py", text])

    def run_with_explicit_env(text):
        return subprocess.check_output([sys.executable, "app.py", text], env=MINIMAL_ENV)

    def run_with_cleared_env(text):
        with mock.patch.dict(os.environ, MINIMAL_ENV, clear=True):
            return run_with_inherited_env(text)

    def run_shell_script(text):
        return subprocess.check_output(f"/bin/sh launch '{text}'", shell=True, env=MINIMAL_ENV)

    def run_async_subprocess(text):
        async def start():
            child = await asyncio.create_subprocess_exec(
                sys.executable, "app.py", text, env=MINIMAL_ENV, stdout=subprocess.PIPE
            )
            return (await child.communicate())[0]

        return asyncio.run(start())

    def run_in_pool(method, text):
        with multiprocessing.get_context(method).Pool(1) as workers:
            return workers.apply_async(app.count_text, [text]).get(timeout=100)

    def run_in_pool_initializer(method, text):
        with multiprocessing.get_context(method).Pool(1, app.count_text, [text]) as workers:
            workers.apply_async(int).get(timeout=100)

    def run_in_executor(method, text):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
            return workers.submit(app.count_text, text).result(timeout=100)

    def run_in_process(method, text):
        child = multiprocessing.get_context(method).Process(target=app.count_or_zero, args=[text])
        with mock.patch.dict(os.environ, MINIMAL_ENV, clear=True):
            child.start()
        child.join()

    COMMANDS = (
        run_with_inherited_env, run_with_explicit_env, run_with_cleared_env,
        run_shell_script, run_async_subprocess,
    )
    LAUNCHERS = {launcher.__name__: launcher for launcher in COMMANDS} | {
        f"{launcher.__name__}-{method}": partial(launcher, method)
        for launcher in (run_in_pool, run_in_pool_initializer, run_in_executor, run_in_process)
        for method in multiprocessing.get_all_start_methods()
    }

    @pytest.mark.parametrize("name", SELECTED_NAMES)
    def test_child(name, tokens):
        try:
            output = LAUNCHERS[name](f"Counted by {name}.")
        except multiprocessing.TimeoutError:
            pytest.exit("The pool timed out.")
        [count] = tokens.calls
        assert output is None or int(output) == count
"""
ALL_LAUNCHERS = [
    *("run_with_inherited_env", "run_with_explicit_env", "run_with_cleared_env"),
    *("run_shell_script", "run_async_subprocess"),
    *(
        f"run_in_{launcher}-{method}"
        for launcher in ("pool", "pool_initializer", "executor", "process")
        for method in multiprocessing.get_all_start_methods()
    ),
]
# Each launcher that does not fork starts an interpreter. tests/compat runs those that are not listed here.
DEFAULT_LAUNCHERS = [
    name
    for name in ALL_LAUNCHERS
    if name.endswith("-fork")
    or name
    in ("run_with_inherited_env", "run_shell_script", "run_in_pool-spawn", "run_in_process-forkserver")
]


@pytest.fixture
def project(project, service):
    project.write("app.py", APP.replace("URL", service.url).replace("API_KEY", service.account.api_key))
    project.write("launch", f'exec "{sys.executable}" app.py "$1"')
    return project


def check_launchers(project, service, names):
    project.write("test_it.py", SUITE.replace("SELECTED_NAMES", repr(names)))

    result = project.replay("-rN")
    result.assert_outcomes(failed=len(names))
    assert sum(line.startswith("No fixture for this request") for line in result.outlines) >= len(names)
    result.stdout.fnmatch_lines(["Called from app.py:*"])

    project.record().assert_outcomes(passed=len(names))
    assert len(service.counts) == len(project.read_fixtures()) == len(names)

    project.replay("--tokvcr-report=report.json", "--tokvcr-prune").assert_outcomes(passed=len(names))
    rows = json.loads((project.path / "report.json").read_text())["counts"]
    assert len(project.read_fixtures()) == len(rows) == len(names)
    for row in rows:
        text = f"Counted by {row['test'].partition('[')[2][:-1]}."
        assert row["tokens"] == compute_expected_count(text)


def test_children_miss_record_and_replay(project, service):
    check_launchers(project, service, DEFAULT_LAUNCHERS)


def test_child_follows_test_marker(project, service):
    project.write(
        "test_it.py",
        """
        import multiprocessing, os, subprocess, sys
        import pytest
        import app

        IMPORT_TIME_ENV = dict(os.environ)

        def count_in_children():
            subprocess.run([sys.executable, "app.py", "Hello."], env=IMPORT_TIME_ENV, check=True)
            with multiprocessing.get_context("forkserver").Pool(1) as workers:
                workers.apply(app.count_or_zero, ["Hello."])

        @pytest.mark.tokvcr(enabled=False)
        def test_disabled(tokens):
            count_in_children()
            assert tokens.calls == []
            assert subprocess.check_output(["/usr/bin/env"], env={"ONLY": "this"}) == b"ONLY=this\\n"

        def test_missing():
            count_in_children()
        """,
    )
    result = project.run()

    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED*test_missing*"])
    assert len(service.counts) == 2


def test_child_recording_error_fails_test(project, service):
    project.write(
        "test_it.py",
        """
        import subprocess, sys

        def test_it():
            subprocess.run([sys.executable, "app.py", "Hello."], check=True)
        """,
    )
    service.force(529)
    result = project.record()

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Could not record*529*"])


PRINT_MODULES = (
    "import sys; print(sorted(name for name in sys.modules if name.startswith(('tokvcr', 'msgspec'))))"
)


def test_process_outside_run_imports_nothing(project):
    assert project.run_python("-c", PRINT_MODULES, env={"TOKVCR_RUN": ""}).outlines == ["[]"]


def test_idle_child_does_not_import_recorder(harness):
    with harness.replaying():
        loaded = subprocess.check_output([sys.executable, "-c", PRINT_MODULES], text=True)

    assert "tokvcr.state" in loaded
    assert "tokvcr.engine.recorder" not in loaded
    assert "msgspec" not in loaded


def test_positional_env_argument_joins_run(harness):
    command = [sys.executable, "-c", "import sys; sys.exit('tokvcr.state' not in sys.modules)"]
    with harness.replaying():
        child = subprocess.Popen(command, -1, None, None, None, None, None, True, False, None, {})

        assert child.wait() == 0
