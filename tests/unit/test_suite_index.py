"""Which tests exist, and which pytest options make a run partial."""

import pytest

from tokvcr.checks.discovery import SuiteIndex, find_test_files
from tokvcr.core.results import RunCoverage
from tokvcr.plugin.collection import find_selection_option


@pytest.mark.parametrize(
    ("source", "name", "is_deleted", "is_likely_deleted"),
    [
        (None, "test_a", True, True),
        ("def test_a(): pass", "test_a[1]", False, False),
        ("def test_ab(): pass", "test_a", False, True),
        ("class TestA:\n  def test_b(self): pass", "TestA::test_a", False, True),
        ("class TestA(Base): pass", "TestA::test_a", False, False),
        ("from base import TestA", "TestA::test_a", False, False),
        ("globals()['test_' + 'a'] = print", "test_a", False, False),
        ("def prompt(): pass", "<prompt>", False, False),
        ("def other(): pass", "<prompt>", True, True),
        ("pass", "<module>", False, False),
    ],
)
def test_uncollected_test_is_looked_up_in_its_source(tmp_path, source, name, is_deleted, is_likely_deleted):
    if source:
        (tmp_path / "sample.py").write_text(source)
    index, test = SuiteIndex(RunCoverage(), tmp_path), f"sample.py::{name}"
    assert (index.is_deleted(test), index.is_likely_deleted(test)) == (is_deleted, is_likely_deleted)


@pytest.mark.parametrize(
    ("start", "expected"), [(".", ["a/test_a.py", "data/test_a.py"]), ("a/test_a.py", ["a/test_a.py"])]
)
def test_find_test_files_skips_excluded_directories_and_environments(tmp_path, start, expected):
    for directory in ("a", "a/data", "data", "build", "env"):
        (tmp_path / directory).mkdir()
        for name in ("test_a.py", "helper.py"):
            (tmp_path / directory / name).touch()
    (tmp_path / "env/pyvenv.cfg").touch()
    files = find_test_files(tmp_path / start, ["test_*.py"], ["a/data", "b*"])
    assert sorted(file.relative_to(tmp_path).as_posix() for file in files) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", None),
        ("-m not-slow", None),
        ("-m other", "-m"),
        ("-k name", "-k"),
        (".", "a path argument"),
        ("--lf", "--lf"),
        ("-x", "-x or --maxfail"),
        ("--ignore=more", "--ignore"),
        ("--deselect=a.py", "--deselect"),
        ("-o python_files=a.py", "-o python_files=a.py"),
        ("--setup-only", "--setup-only"),
        ("--collect-only", "--collect-only"),
    ],
)
def test_selection_option_outside_addopts_makes_a_run_partial(tmp_path, monkeypatch, arguments, expected):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -m not-slow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = []

    class Probe:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config):
            options.append(find_selection_option(config))
            return 0

    pytest.main(["-s", "--assert=plain", *arguments.split()], [Probe()])
    assert options == [expected]
