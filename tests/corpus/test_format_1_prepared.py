"""Fixtures of requests that release 0.1.0 prepared differently. Never regenerate `format_1_prepared/`."""

import shutil
from pathlib import Path

CORPUS = Path(__file__).with_name("format_1_prepared")


def test_replays_offline_and_survives_pruning(project):
    project.write("test_suite.py", (CORPUS / "suite.py").read_bytes())
    shutil.copytree(CORPUS / "fixtures", project.path / "fixtures")
    fixtures = project.read_fixtures()
    project.replay("--tokvcr-prune").assert_outcomes(passed=11)
    assert project.read_fixtures() == fixtures
