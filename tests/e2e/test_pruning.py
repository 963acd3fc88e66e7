"""Only a passing run of the whole suite lists or deletes what is unused."""

import pytest

from tests.e2e.helpers import NEWER_MODEL, TWO_WORKERS, parse_summary, read_baseline_tokens, seed_sizes

PRUNE = "--tokvcr-prune"
HEADER = "import os, pytest\nfrom app import count_sized\n"
FIRST = f"""{HEADER}
def test_a(): count_sized(10).assert_baseline()
def test_b(): count_sized(20)
"""
SECOND = f"""{HEADER}
class TestClass:
    def test_c(self): count_sized(30).assert_baseline()
    def test_d(self): count_sized(40)
"""


@pytest.fixture
def suite(project):
    """Four tests, and one fixture that none of them uses."""
    seed_sizes(project, 10, 20, 30, 40, 99)
    project.write("test_first.py", FIRST)
    project.write("more/test_second.py", SECOND)
    return project


def read_sizes(project):
    return sorted(fixture["input_tokens"] for fixture in project.read_fixtures())


def test_full_run_reports_and_prunes_unused_files(suite):
    seed_sizes(suite, 50, 60, 70)
    suite.write("test_deleted.py", f"{HEADER}def test_e(): count_sized(50).assert_baseline()")
    suite.write(
        "test_first.py",
        f"{FIRST}def test_f(): count_sized(60).assert_baseline()\n"
        "@pytest.fixture(scope='module', autouse=True)\ndef wide(): count_sized(70).assert_baseline()",
    )
    suite.edit("test_first.py", "count_sized(20)", "count_sized(20).assert_baseline('dropped')")
    suite.write("fixtures/token-count-mine.json", "{}")
    suite.write("fixtures/notes/token-baselines.json", "{}")
    suite.record()
    (suite.path / "test_deleted.py").unlink()
    suite.write("test_first.py", FIRST)
    before = suite.read_files()

    result = suite.replay()
    assert (result.ret, parse_summary(result)[-1]) == (0, "Store: 8 unused")
    assert "  test_deleted.py::test_e" in parse_summary(result)
    assert suite.read_files() == before

    result = suite.replay(PRUNE, *TWO_WORKERS)
    assert (result.ret, parse_summary(result)[-1]) == (0, "Store: 8 pruned")
    assert read_baseline_tokens(suite) == {"test_a": 10, "TestClass::test_c": 30}
    assert {"token-count-mine.json", "notes/token-baselines.json"} < suite.read_files().keys()
    # Four fixtures, their four per-test files, and the two files of the user.
    assert len(suite.read_files()) == 10
    assert parse_summary(suite.replay(PRUNE))[1].startswith("Nothing to prune")


CRASH = "def test_z(): os.kill(os.getpid(), 9)"
BAD_TEARDOWN = "def test_z(request): request.addfinalizer(lambda: 1 / 0)"
EXIT_EARLY = "def pytest_runtest_call(item): item.name != 'test_b' or pytest.exit('', returncode=0)"
DESELECT = "def pytest_collection_modifyitems(items): items.pop()"
# The arguments, the source of an additional test file, and the expected reason.
PARTIAL_RUNS = {
    "-k": (["-k", "not test_b"], "", "-k may have"),
    "--setup-plan": (["--setup-plan"], "", "--setup-only may have"),
    "teardown error": ([], BAD_TEARDOWN, "the run failed"),
    "collection error": ([], "import absent", "the run failed"),
    "killed worker": (TWO_WORKERS, CRASH, "a worker crashed"),
}


@pytest.mark.parametrize(("arguments", "source", "reason"), PARTIAL_RUNS.values(), ids=PARTIAL_RUNS)
def test_partial_run_refuses_to_prune(suite, arguments, source, reason):
    suite.write("test_z.py", HEADER + source)
    suite.write("test_first.py", FIRST.replace(".assert_baseline()", ""))
    suite.write("more/test_second.py", SECOND.replace(".assert_baseline()", ""))
    before = suite.read_files()
    result = suite.replay(PRUNE, *arguments)
    assert result.ret != 0
    (refusal,) = (line for line in parse_summary(result) if line.startswith("Refused to prune: "))
    assert reason in refusal
    assert "unused" not in "".join(parse_summary(result))
    assert suite.read_files() == before


def test_excluded_tests_keep_their_fixtures(suite):
    suite.record()
    result = suite.replay("-k", "not test_b")
    assert (result.ret, parse_summary(result)[1:]) == (
        0,
        ["Requests: 3 exact (3 replayed)", "Baselines: 2 unchanged"],
    )
    for source in ("collect_ignore = ['more']", DESELECT, EXIT_EARLY):
        suite.write("conftest.py", HEADER + source)
        assert (suite.replay(PRUNE).ret, read_sizes(suite)) == (0, [10, 20, 30, 40])


def test_one_of_two_suites_that_share_a_store_keeps_the_fixtures_of_the_other(suite):
    suite.record()
    suite.write("more/pytest.ini", "[pytest]\npythonpath = ..")
    suite.path /= "more"
    assert suite.replay(PRUNE).ret == 0
    suite.path = suite.path.parent
    assert read_sizes(suite) == [10, 20, 30, 40]


def test_files_outside_testpaths_do_not_block_pruning(suite):
    suite.write("pytest.ini", "[pytest]\ntestpaths = test_f*.py more\nnorecursedirs = more/data")
    suite.write("other/test_never.py", "")
    suite.write("more/data/test_never.py", "")
    assert suite.record(PRUNE).ret == 0
    assert read_sizes(suite) == [10, 20, 30, 40]


def test_baseline_fixtures_and_derived_fixtures_are_kept(project):
    project.write(
        "test_it.py",
        f"""{HEADER}
def test_shrinks(): count_sized(100).assert_baseline()
def test_parts(): count_sized(20, system="Be brief.").breakdown()
def test_deleted(): count_sized(40)
""",
    )
    assert project.record(f"--tokvcr-upgrade={NEWER_MODEL}").ret == 0
    before = read_sizes(project)
    seed_sizes(project, 90)
    project.edit("test_it.py", "100", "90")
    project.edit("test_it.py", ".breakdown()", "")
    project.edit("test_it.py", "def test_deleted(): count_sized(40)", "")
    assert project.replay(PRUNE).ret == 0
    assert read_sizes(project) == sorted([90, *(size for size in before if size not in (40, 52))])


def test_reports_of_shards_prune_only_together(suite):
    shards = (["test_first.py"], ["-k", "test_c or test_d", *TWO_WORKERS])
    suite.write("test_deleted.py", f"{HEADER}def test_e(): count_sized(99).assert_baseline()")
    suite.record()
    (suite.path / "test_deleted.py").unlink()
    for name, arguments in zip("ab", shards, strict=True):
        assert suite.replay(f"--tokvcr-report={name}.json", *arguments).ret == 0
        result = suite.run_cli("report", "--prune", f"{name}.json")
        assert (result.ret, read_sizes(suite)) == (1, [10, 20, 30, 40, 99])
    assert suite.run_cli("report", "--prune", "a.json", "b.json").ret == 0
    assert read_sizes(suite) == [10, 20, 30, 40]
    assert read_baseline_tokens(suite) == {"test_a": 10, "TestClass::test_c": 30}


def test_skipping_test_in_one_report_keeps_its_baselines(suite):
    suite.write(
        "test_first.py",
        f"""{FIRST}
def test_long():
    count_sized(10).assert_baseline("early")
    if "SKIP" in os.environ: pytest.skip()
    count_sized(99).assert_baseline("late")
""",
    )
    suite.record("--tokvcr-report=a.json")
    suite.replay("--tokvcr-report=b.json", env={"SKIP": "1"})
    before = suite.read_files()
    assert suite.run_cli("report", "--prune", "b.json").ret == 0
    assert suite.run_cli("report", "--prune", "a.json", "b.json").ret == 0
    assert suite.read_files() == before


def test_setup_only_report_cannot_prune(suite):
    suite.replay("--setup-only", "--tokvcr-report=a.json")
    assert suite.run_cli("report", "--prune", "a.json").ret == 1
    assert read_sizes(suite) == [10, 20, 30, 40, 99]
