"""The checks that pytest collects from `[tool.tokvcr.context]`."""

import json

import pytest

SKILL = ".claude/skills/deploy/SKILL.md"
SENTENCE = "Always explain each step of the release to the engineer before running it. "
MODEL = "claude-sonnet-4-6"


def write_context(project, **overrides):
    context = {"claude_code": True, "files": ["prompts/*.txt"], "mcp": {"ci": "tools.json"}, "budget": 2000}
    project.write_settings(model=MODEL, context=context | overrides)


@pytest.fixture
def agent(project):
    write_context(project)
    project.write("CLAUDE.md", "Be brief. Follow @style.md\n")
    project.write("style.md", "Use metric units.\n")
    project.write(SKILL, f"---\nname: deploy\ndescription: Deploys a release.\n---\n{SENTENCE * 9}\n")
    project.write("prompts/summary.txt", "Summarize {document} in three sentences.\n")
    tool = {"name": "get_build", "description": "Return a build.", "inputSchema": {"type": "object"}}
    project.write("tools.json", json.dumps({"tools": [tool]}))
    return project


def list_failed_checks(result):
    return sorted(
        line.split()[1].partition("::")[2] for line in result.outlines if line.startswith("FAILED ")
    )


def test_accepts_estimates_offline_and_fails_only_the_grown_items(agent):
    agent.replay("--tokvcr-accept").assert_outcomes(passed=6)
    assert {baseline["source"] for baseline in agent.read_baselines()} == {"estimate"}
    agent.write("CLAUDE.local.md", SENTENCE * 500)
    agent.replay().assert_outcomes(passed=6)

    agent.edit("style.md", "units.", f"units. {SENTENCE}")
    # The description grows by less than the body shrinks.
    agent.edit(SKILL, SENTENCE * 9, "Run the pipeline.")
    agent.edit(SKILL, "a release.", f"a release. {SENTENCE}")
    assert list_failed_checks(agent.replay()) == [f"file[{SKILL}]", "file[style.md]"]
    agent.replay("pyproject.toml::file[style.md]", "--tokvcr-accept").assert_outcomes(passed=1)
    assert list_failed_checks(agent.replay()) == [f"file[{SKILL}]"]


def test_records_under_xdist_with_testpaths_then_renames_and_prunes(agent):
    agent.edit("pyproject.toml", "[tool.tokvcr]", 'testpaths = ["tests"]\n[tool.tokvcr]')
    agent.write("tests/test_other.py", "def test_other(): pass")
    agent.record("-p", "xdist", "-n", "2").assert_outcomes(passed=7)
    assert {baseline.get("source", "api") for baseline in agent.read_baselines()} == {"api"}
    agent.replay("tests").assert_outcomes(passed=1)
    fixtures = agent.read_fixtures()
    assert agent.replay("--tokvcr-prune").ret == 0
    assert agent.read_fixtures() == fixtures

    (agent.path / "prompts/summary.txt").rename(agent.path / "prompts/digest.txt")
    assert agent.replay().ret == 0
    agent.edit("prompts/digest.txt", "sentences.", f"sentences. {SENTENCE}")
    assert agent.record().ret == 1
    assert agent.replay("--tokvcr-accept", "--tokvcr-prune").ret == 0
    assert [baseline["test"] for baseline in agent.read_baselines() if "prompts" in baseline["test"]] == [
        "pyproject.toml::file[prompts/digest.txt]"
    ]

    agent.edit("pyproject.toml", "context = ", "# ")
    assert agent.replay("--tokvcr-prune").ret == 0
    assert agent.read_baselines() == agent.read_fixtures() == []


def test_invalid_items_fail_only_their_own_checks(agent):
    write_context(agent, files=["prompts/*.txt", "absent/*.j2"], mcp={"ci": "absent.json"})
    agent.edit("CLAUDE.md", "Be brief.", "Read @absent.md first.")
    agent.edit(SKILL, "---\nname: deploy", "---\n- [name")
    result = agent.replay("--tokvcr-accept")
    result.assert_outcomes(failed=4, passed=2, skipped=1)
    assert list_failed_checks(result) == [f"file[{SKILL}]", "file[CLAUDE.md]", "glob[absent/*.j2]", "mcp[ci]"]
    result.stdout.fnmatch_lines(
        [f"{SKILL}: *", "CLAUDE.md: *@absent.md*", "*absent/*.j2* matches no file*", "*ci*absent.json*"]
    )


def test_budget_equals_the_command_line_total(agent):
    assert agent.record().ret == 0
    total = json.loads(agent.run_cli("context", "--json").stdout.str())["total"]
    write_context(agent, budget=total)
    result = agent.record("pyproject.toml::budget", "--tokvcr-upgrade=claude-sonnet-5-6")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*over*budget*"])
    write_context(agent, budget=total - 1)
    result = agent.replay("pyproject.toml::budget")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"*has {total:,} tokens, which is 1 over the budget*", "* CLAUDE.md"])


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"claude_code": True}, "*claude_code = true, but * has no instruction file*"),
        ({"files": "*.md"}, "*files must be a list of glob patterns, not '*.md'*"),
        ({"budget": 10}, "*selects nothing*"),
        ({"claude_code": True, "budget": "large"}, "*context.budget: 'large' is not a budget*"),
    ],
)
def test_invalid_table_fails_the_run(project, context, message):
    project.write_settings(context=context)
    result = project.replay()
    assert result.ret != 0
    pytest.LineMatcher(result.outlines + result.errlines).fnmatch_lines([message])
