import json
import shutil

import pytest

from tests.support.paths import ROOT


@pytest.fixture
def example(project):
    shutil.copytree(
        ROOT / "examples/agent", project.path / "agent", ignore=shutil.ignore_patterns("__pycache__")
    )
    return project


def test_checks_pass_offline_until_an_import_and_a_tool_grow(example):
    pytest.importorskip("mcp")
    result = example.replay("agent", "--tokvcr-report=report.md")
    result.assert_outcomes(passed=5)
    assert "custom endpoint" in (example.path / "report.md").read_text(encoding="utf-8")

    example.edit("agent/docs/severity.md", "| SEV3", "| SEV2 | One region cannot scan | Page |\n| SEV3")
    example.edit("agent/oncall_server.py", "limit: int = 20", "limit: int = 20, region: str = 'all'")
    result = example.replay("agent")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["FAILED *::file[[]docs/severity.md]*", "FAILED *::mcp[[]oncall]*"])
    example.replay("agent", "--tokvcr-accept").assert_outcomes(passed=5)


def test_context_command_lists_every_kind_and_totals_them(example):
    pytest.importorskip("mcp")
    report = json.loads(example.run_cli("context", "agent", "--json").stdout.str())
    items = report["items"]
    assert {item["kind"]: item["source"] for item in items} == {
        **dict.fromkeys(["instructions", "import", "skill", "skill-body", "mcp_server"], "api"),
        "mcp_tool": "estimate",
    }
    assert report["total"] == sum(item["tokens"] for item in items if item["always_loaded"]) > 0


def test_checks_are_excluded_without_the_mcp_extra(example):
    example.write("conftest.py", "import sys\nsys.modules['mcp'] = None\n")
    example.write("test_other.py", "def test_other(): pass")
    example.replay("agent", "test_other.py").assert_outcomes(passed=1)
