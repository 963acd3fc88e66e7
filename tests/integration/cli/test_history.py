import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.integration.cli.test_diff import commit_all, repository, run_git  # noqa: F401
from tests.support.cli import build_baselines, write_legacy_file
from tokvcr.storage.baseline_store import BaselineStore

STORE = BaselineStore(Path("fixtures"))


def commit_baselines(subject, **tokens_by_test):
    STORE.save(build_baselines(**tokens_by_test))
    commit_all(subject)


def get_totals(result):
    return [(row["subject"], row["total"]) for row in result.json["commits"]]


def get_increases(result):
    return [(row["subject"], row["tokens"], row["test"]) for row in result.json["increases"]]


def test_totals_are_continuous_across_the_migration(cli):
    Path("fixtures").mkdir()
    write_legacy_file(a=100, b=50)
    commit_all("Add")
    write_legacy_file(a=110, b=70)
    commit_all("Grow both")
    cli("migrate")
    commit_all("Migrate")
    write_legacy_file(a=105, b=90)
    commit_all("Both formats")
    STORE.legacy_path.unlink()
    commit_baselines("Grow one", a=205)
    (STORE.path / "README.md").write_text("Not a record")
    commit_all("Unrelated")
    STORE.save(build_baselines(c=1), removed=[("b", "")])
    commit_all("Replace")
    shutil.rmtree("fixtures")
    commit_all("Delete")

    result = cli("history", "--json")
    assert get_totals(result) == [
        ("Add", 150),
        ("Grow both", 180),
        ("Migrate", 180),
        ("Both formats", 175),
        ("Grow one", 275),
        ("Replace", 206),
        ("Delete", 0),
    ]
    assert get_increases(result) == [("Grow one", 100, "a"), ("Grow both", 30, "b")]
    sha = result.json["commits"][1]["sha"]
    assert [row["change"] for row in cli("history", "--json", "--ref", sha).json["commits"]] == [None, 30]
    assert re.search(rf"{sha[:8]} +\+30 +2 +Grow both +b: 50 to 70", cli("history").out)


def test_merge_is_one_commit_with_the_changes_of_its_branch(cli):
    commit_baselines("Add", a=100, b=50)
    run_git("switch", "-c", "feature")
    commit_baselines("On the branch", b=80)
    run_git("switch", "main")
    commit_baselines("On main", a=101)
    run_git("merge", "feature", "-m", "Merge")
    for name, value in {"log.showRoot": "false", "log.diffMerges": "off", "color.ui": "always"}.items():
        run_git("config", name, value)
    result = cli("history", "--json")
    assert get_totals(result) == [("Add", 150), ("On main", 151), ("Merge", 181)]
    assert get_increases(result) == [("Merge", 30, "b"), ("On main", 1, "a")]


def test_selectors_match_whole_words_and_filter_the_increases(cli):
    commit_baselines("Add", **{"t.py::test_ab": 1000})
    commit_baselines("Add more", **{"t.py::test_a[x]": 10, "t.py::test_a[y]": 20})
    commit_baselines("Grow", **{"t.py::test_ab": 2000, "t.py::test_a[y]": 25})
    result = cli("history", "test_a", "[x]", "--json", "-o", "out/history.html")
    assert [row["tests"] for row in result.json["commits"]] == [[None, None], [30, 10], [35, 10]]
    assert get_increases(result) == [("Grow", 5, "t.py::test_a[y]")]
    assert 'd="M1 14.29h1L2 0.00h1"' in Path("out/history.html").read_text(encoding="utf-8")
    assert cli("history", "t.py::", "--json").json["commits"][-1]["tests"] == [2035]
    assert "TEST='test_z' matches no baseline" in cli("history", "test_z").err


def test_commit_with_an_invalid_file_is_skipped(cli):
    commit_baselines("Add", a=100, b=50)
    path = STORE.get_record_path("a")
    content = path.read_bytes()
    path.write_bytes(b"<<<<<<< HEAD\n" + content)
    commit_all("Conflict")
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    commit_all("Resolve")
    result = cli("history", "--json")
    assert (get_totals(result), get_increases(result)) == ([("Add", 150), ("Resolve", 150)], [])
    (skipped,) = result.json["skipped"]
    assert f"at {skipped['sha'][:8]}: it contains a merge conflict" in cli("history").out


def test_shallow_clone_has_a_note_and_no_false_increase(cli, root, tmp_path_factory, monkeypatch):
    commit_baselines("Add", a=100, b=50)
    commit_baselines("Grow", a=200)
    clone = tmp_path_factory.mktemp("clone")
    run_git("clone", "--depth=1", root.parent.as_uri(), clone)
    monkeypatch.chdir(clone / root.name)
    result = cli("history", "--json")
    assert (get_totals(result), get_increases(result)) == ([("Grow", 250)], [])
    assert "git fetch --unshallow" in result.json["notes"][0]


def test_subjects_and_test_ids_are_escaped_and_redacted(cli, monkeypatch):
    secret = "correct-horse-battery"
    monkeypatch.setenv("SERVICE_PASSWORD", secret)
    test = f"t.py::test[<script>{secret}]"
    commit_baselines("Add", **{test: 1})
    commit_baselines(f":<script> \x1b[31m {secret}", **{test: 2})
    outputs = [cli("history", test, "-o", "history.html").out, cli("history", test, "--json").out]
    page = Path("history.html").read_text(encoding="utf-8")
    for output in (*outputs, page):
        assert "redacted" in output
        assert secret not in output
        assert "\x1b" not in output
    assert "<script" not in page
    assert ":&lt;script&gt;" in page


@pytest.mark.parametrize("source", ["estimate", "fallback"])
def test_estimates_are_labelled(cli, source):
    exact, estimate = build_baselines(a=1, b=2)
    STORE.save([exact, replace(estimate, source=source)])
    commit_all()
    assert cli("history", "--json").json["commits"][0]["estimate_count"] == 1
    assert "Estimates" in cli("history").out


def test_no_baselines_and_no_repository(cli, root):
    assert cli("history", "-o", "history.html").out == "No commit up to HEAD has baselines in fixtures.\n"
    shutil.rmtree(root.parent / ".git")
    result = cli("history")
    assert result.code == 2
    assert "not a git repository" in result.err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--output=history.md", "must end in .html"),
        ("--ref=missing", "is not a commit"),
        ("--dir=missing", "does not exist"),
    ],
)
def test_invalid_option_is_rejected(cli, option, message):
    result = cli("history", option)
    assert result.code == 2
    assert message in result.err
