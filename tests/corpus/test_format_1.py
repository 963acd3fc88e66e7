"""Files written by release 0.1.0 stay readable. Never regenerate `format_1/`."""

import json
import shutil
from pathlib import Path

import pytest

CORPUS = Path(__file__).with_name("format_1")
TEST_COUNT = 38


@pytest.fixture
def project(project):
    project.write("test_suite.py", (CORPUS / "suite.py").read_bytes())
    project.write("pyproject.toml", (CORPUS / "settings.toml").read_bytes())
    shutil.copytree(CORPUS / "fixtures", project.path / "fixtures")
    return project


def get_count_rows(report_path):
    return sorted(
        (row["test"], row["key"], row["tokens"]) for row in json.loads(report_path.read_bytes())["counts"]
    )


def test_replays_offline_with_the_recorded_counts(project):
    files_before = project.read_files()
    project.replay("--tokvcr-report=report.json").assert_outcomes(passed=TEST_COUNT)
    assert get_count_rows(project.path / "report.json") == get_count_rows(CORPUS / "report.json")
    assert project.read_files() == files_before
    assert project.run_cli("check").ret == 0


def test_json_report_converts_without_loss(project):
    result = project.run_cli("report", "--json", CORPUS / "report.json")
    converted, original = json.loads(result.stdout.str()), json.loads((CORPUS / "report.json").read_bytes())
    del converted["version"], original["version"], converted["verdict"], converted["findings"]
    assert converted == original


def test_migration_preserves_every_baseline_field(project):
    baselines = project.read_baselines()
    assert project.run_cli("migrate").ret == 0
    files = project.read_files()
    assert "token-baselines.json" not in files
    assert project.read_baselines() == baselines
    project.replay().assert_outcomes(passed=TEST_COUNT)
    assert project.read_files() == files


def test_json_report_prunes_only_unused_fixtures(project):
    fixtures, baselines = project.read_fixtures(), project.read_baselines()
    report = json.loads((CORPUS / "report.json").read_bytes())
    assert project.run_cli("report", "--prune", CORPUS / "report.json").ret == 0
    assert len(project.read_fixtures()) == len(fixtures) - len(report["unused_fixtures"])
    assert project.read_baselines() == baselines
    project.replay().assert_outcomes(passed=TEST_COUNT)


def test_pruning_keeps_the_fixtures_of_skipped_tests_without_records(project):
    fixtures = project.read_fixtures()
    project.write(
        "conftest.py",
        """
        import pytest

        def pytest_collection_modifyitems(items):
            for item in items[1:]:
                item.add_marker(pytest.mark.skip)
        """,
    )
    result = project.replay("--tokvcr-prune")
    assert (result.ret, project.read_fixtures()) == (0, fixtures)
    result.stdout.fnmatch_lines(["Kept * format 1 fixtures that may be used by *"])
