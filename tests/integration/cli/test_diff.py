import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import (
    build_baselines,
    get_fixture_path,
    set_baseline,
    write_legacy_file,
)
from tokvcr.storage.baseline_store import BaselineStore


def run_git(*arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit_all(message="Change"):
    run_git("add", "-A")
    run_git("commit", "--allow-empty", "-m", message)


@pytest.fixture(autouse=True)
def repository(root):
    """The project is a subdirectory of the repository."""
    run_git("init", "-b", "main", root.parent)
    commit_all("Start")


def get_changes(result):
    return {row["test"]: (row["change"], row["before"], row["after"]) for row in result.json["baselines"]}


def test_diff_reports_each_change_type_and_cause(cli):
    for test in ("grown", "shrunk", "same", "removed"):
        set_baseline(test, f"Prompt {test}", 100)
    commit_all()
    set_baseline("grown", "Prompt grown", 130, model="claude-opus-4-8")
    set_baseline("shrunk", "Prompt", 90)
    set_baseline("new", "Prompt new", 7)
    BaselineStore(Path("fixtures")).save(removed=[("removed", "")])

    result = cli("diff", "--json")
    assert get_changes(result) == {
        "grown": ("grown", 100, 130),
        "shrunk": ("shrunk", 100, 90),
        "same": ("same", 100, 100),
        "new": ("new", None, 7),
        "removed": ("removed", 100, None),
    }
    assert [row["cause"] for row in result.json["baselines"][:2]] == ["model", "prompt"]
    assert cli("diff").out.endswith("1 new, 1 grown, 1 shrunk, 1 removed, 1 unchanged\n")
    assert "| `grown` | 100 | 130 | +30 | +30.0% | grown | model | \\$0.30 |" in cli("diff", "--markdown").out


def test_growth_fails_only_with_exit_code(cli):
    set_baseline("a", "One", 100)
    commit_all()
    set_baseline("a", "Less", 99)
    assert cli("diff", "--exit-code").code == 0
    set_baseline("a", "More", 101)
    assert (cli("diff").code, cli("diff", "--exit-code").code) == (0, 1)


def test_prompt_diff_reads_pruned_fixture_from_commit(cli):
    old = set_baseline("a", "Be brief.", 10)
    commit_all()
    set_baseline("a", "Be thorough.", 11)
    get_fixture_path(old).unlink()
    output = cli("diff").out
    assert "brief" in output
    assert "thorough" in output


@pytest.mark.parametrize("ref", ["HEAD~1", "v1", ":/First"])
def test_ref_resolves_from_subdirectory_with_git_dir_set(cli, root, monkeypatch, ref):
    set_baseline("a", "One", 10)
    commit_all("First")
    run_git("tag", "-a", "v1", "-m", "v1")
    set_baseline("a", "Two", 20)
    commit_all()
    (root / "src").mkdir()
    monkeypatch.chdir("src")
    monkeypatch.setenv("GIT_DIR", str(root.parent / ".git"))
    assert get_changes(cli("diff", ref, "--json")) == {"a": ("grown", 10, 20)}
    assert cli("diff").out == "Passed: no baseline grew\nBaselines: 1 unchanged\n"


def test_baselines_may_be_absent_in_commit_or_working_tree(cli, root):
    (root / "pyproject.toml").write_text("[tool.tokvcr]\ndir = 'tests/[é] counts'\n")
    assert cli("diff") == (0, "No baselines, here or at HEAD.\n", "")
    set_baseline("a", "One", 10)
    assert get_changes(cli("diff", "--json")) == {"a": ("new", None, 10)}
    commit_all()
    shutil.rmtree("tests")
    assert get_changes(cli("diff", "--json")) == {"a": ("removed", 10, None)}


@pytest.mark.parametrize(
    ("ref", "cause"),
    [
        ("--output=written", "starts with a dash"),
        ("mian", "REF='mian' is not a commit"),
        ("main..main", "is not a commit"),
        ("^main", "is not a commit"),
        ("", "is not a commit"),
    ],
)
def test_invalid_ref_is_rejected(cli, ref, cause):
    result = cli("diff", "--", ref)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


def test_outside_a_repository_and_without_git(cli, root, monkeypatch):
    shutil.rmtree(root.parent / ".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(root.parent))
    assert "git failed in" in cli("diff").err
    monkeypatch.setenv("PATH", "")
    assert "needs git" in cli("diff").err


def test_invalid_committed_file_error_includes_ref(cli):
    set_baseline("a", "One", 10)
    Path("fixtures/token-baselines.json").write_text("<<<<<<< HEAD\n")
    commit_all()
    assert "token-baselines.json at main: it contains a merge conflict" in cli("diff", "main").err


def test_diff_compares_across_formats(cli, root):
    (root / "fixtures").mkdir()
    write_legacy_file(a=10, b=10)
    commit_all()
    BaselineStore(root / "fixtures").save(build_baselines(a=12))
    commit_all()
    assert get_changes(cli("diff", "HEAD~1", "--json")) == {"a": ("grown", 10, 12), "b": ("same", 10, 10)}
    run_git("checkout", "-b", "legacy", "HEAD~1")
    assert get_changes(cli("diff", "@{-1}", "--json"))["a"] == ("shrunk", 12, 10)
