from pathlib import Path

import pytest

from tests.support.builders import MODEL
from tests.support.cli import (
    add_fixture,
    get_fixture_path,
)
from tokvcr.core.results import CountRow, Report, RunCoverage
from tokvcr.reports.files import read_report, write_report

TESTS = ["test_it.py::test_a", "test_it.py::test_b"]


@pytest.fixture
def shards(root):
    """Two reports, of one test each."""
    for name, test in zip(("a.json", "b.json"), TESTS, strict=True):
        key = add_fixture(test, 10)
        usage = RunCoverage(collected=TESTS, passed=[test], whole_suite=True, keys=[key])
        write_report(
            Report(
                counts=[CountRow(test=test, key=key, tokens=10, model=MODEL, backend="direct")], usage=usage
            ),
            name,
        )
    return "a.json", "b.json"


def test_shards_are_merged_into_each_format(cli, shards):
    assert cli("report", *shards) == (
        0,
        "Passed: no baseline was checked\nRequests: 2 exact (2 replayed)\n",
        "",
    )
    assert [row["test"] for row in cli("report", *shards, "--json").json["counts"]] == TESTS
    assert cli("report", *shards, "-o", "out/all.md", "-o", "all.HTML", "-o", "all.json").code == 0
    assert len(read_report("all.json").counts) == 2
    for format, file in (("md", "out/all.md"), ("html", "all.HTML"), ("json", "all.json")):
        assert cli("report", *shards, "--format", format).out == Path(file).read_text("utf-8")


def test_prune_requires_every_test_to_pass_in_some_shard(cli, shards):
    unused = get_fixture_path(add_fixture("Old", 3))
    result = cli("report", "a.json", "--prune")
    assert (result.code, unused.exists()) == (1, True)
    assert "Refused to prune: test_it.py::test_b" in result.out

    result = cli("report", *shards, "--prune")
    assert (result.code, unused.exists(), len(list(Path("fixtures").iterdir()))) == (0, False, 2)
    assert "1 pruned" in result.out


def test_prune_rejects_reports_of_another_store(cli, shards):
    Path("fixtures").rename("elsewhere")
    own_fixture = get_fixture_path(add_fixture("Ours", 3))
    result = cli("report", *shards, "--prune")
    assert (result.code, own_fixture.exists()) == (1, True)
    assert "another project or directory" in result.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-o", "out.txt"), "must end in .md"),
        (("gone.json",), "No such file"),
        (("pyproject.toml",), "not valid JSON"),
        (("--json", "--format", "md"), "mutually exclusive"),
    ],
)
def test_invalid_input_aborts_before_pruning(cli, shards, arguments, cause):
    unused = get_fixture_path(add_fixture("Old", 3))
    result = cli("report", "--prune", *shards, *arguments)
    assert (result.code, unused.exists()) == (2, True)
    assert cause in result.err
