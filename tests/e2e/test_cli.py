"""The command line as a subprocess."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.builders import MODEL
from tests.support.cli import add_fixture, get_fixture_path


def run_module(*arguments, env=None, **options):
    command = [sys.executable, "-m", "tokvcr", *arguments]
    return subprocess.run(command, env=os.environ | (env or {}), stderr=subprocess.PIPE, **options)


def test_help_imports_no_library(project):
    process = run_module("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}, stdout=subprocess.PIPE, text=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "tokvcr.cli.parser" in imported
    assert imported.isdisjoint({"msgspec", "yaml", "pytest", "genai_prices", "importlib.metadata"})


def test_colored_help_has_same_text(project):
    plain, colored = (
        run_module("--help", env={"PYTHON_COLORS": value}, stdout=subprocess.PIPE, text=True).stdout
        for value in "01"
    )
    assert colored != plain
    # Python 3.15 shows a name in colour in place of its backticks.
    assert re.sub(r"\x1b\[[\d;]+m|`", "", colored) == plain.replace("`", "")


@pytest.mark.parametrize(("command", "code"), [("check", 1), ("--help", 0)])
def test_closed_pipe_is_silent_and_keeps_the_exit_code(project, command, code):
    get_fixture_path(add_fixture("Hello", 9)).write_text("")
    reader, writer = os.pipe()
    os.close(reader)
    process = run_module(command, stdout=writer)
    os.close(writer)
    assert (process.returncode, process.stderr) == (code, b"")


def test_non_utf8_console_gets_backslash_escapes(project):
    add_fixture("é 你好", 9)
    process = run_module("list", env={"PYTHONIOENCODING": "cp1252"}, stdout=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"\xe9 \\u4f60\\u597d" in process.stdout


def test_terminal_renderer_imports_no_slow_library():
    code = "import sys, tokvcr.reports.terminal, tokvcr.reports.files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "jinja2", "genai_prices"}.intersection(modules)


def test_fixture_used_by_count_subprocess_is_not_pruned(project):
    project.write("prompt.txt", "Hello")
    project.write(
        "test_it.py",
        f"""
        import subprocess, sys

        def test_it():
            subprocess.check_call([sys.executable, "-m", "tokvcr", "count", "prompt.txt", "-m", "{MODEL}"])
        """,
    )
    project.record().assert_outcomes(passed=1)
    assert project.replay("--tokvcr-prune").ret == 0
    assert len(project.read_fixtures()) == 1


def test_pruning_from_real_shards(project):
    source = """
        import pytest

        @pytest.mark.parametrize("word", ["one", "two", "three"])
        def test_it(tokens, word):
            messages = [{"role": "user", "content": word}]
            tokens.count(model="claude-sonnet-4-6", messages=messages).assert_baseline()
    """
    project.write("test_it.py", source)
    project.record().assert_outcomes(passed=3)
    project.edit("test_it.py", ', "three"', "")
    for word in ("one", "two"):
        project.replay("-k", word, f"--tokvcr-report={word}.json").assert_outcomes(passed=1)
    assert project.run_cli("report", "one.json", "two.json", "--prune").ret == 0
    assert {entry["request"]["messages"][0]["content"] for entry in project.read_fixtures()} == {"one", "two"}
    assert [entry["test"] for entry in project.read_baselines()] == [
        f"test_it.py::test_it[{w}]" for w in ("one", "two")
    ]
