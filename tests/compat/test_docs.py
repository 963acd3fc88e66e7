"""The examples in the manual give the results that it shows, and its links resolve."""

import json
import re
import tomllib
from xml.etree import ElementTree

import pytest

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("examples/**/README.md"))]


def read_text(page):
    return page.read_text(encoding="utf-8")


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_text(page), re.MULTILINE | re.DOTALL)


def merge_tables(base, overrides):
    nested_keys = (key for key in base.keys() & overrides.keys() if isinstance(base[key], dict))
    return base | overrides | {key: merge_tables(base[key], overrides[key]) for key in nested_keys}


def run_session(project, session):
    """Run each command of a console block, and check the lines shown below it. Return the results."""
    results = []
    for step in session.split("$ ")[1:]:
        command, *expected_lines = step.splitlines()
        program, *arguments = command.removeprefix("FORCE_VCR=1 ").split()
        run_pytest = project.record if command.startswith("FORCE_VCR=1 ") else project.replay
        result = (project.run_cli if program == "tokvcr" else run_pytest)(*arguments, env={"COLUMNS": "80"})
        # The page shows the output for the provider's own endpoint, not for the fake server.
        lines = [re.sub(r", \d+ from a custom endpoint", "", line) for line in result.outlines]
        assert [line for line in lines if line in expected_lines] == expected_lines
        assert result.ret == int(expected_lines[0].startswith("Failed:"))
        results.append(result)
    return results


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and read_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_examples_record_and_replay(project, page):
    settings = {}
    for block in read_code_blocks(page, "toml"):
        settings = merge_tables(settings, tomllib.loads(block)["tool"]["tokvcr"])
    source = "\n\n".join(read_code_blocks(page, "python"))
    project.write_settings(**settings)
    project.write("test_page.py", source)

    reports = []
    for run in (project.record, project.replay):
        result = run("--tokvcr-report=report.json")
        result.assert_outcomes(passed=source.count("def test_"))
        assert result.ret == 0
        reports.append(json.loads((project.path / "report.json").read_bytes()))
    recorded, replayed = ([(row["test"], row["tokens"]) for row in report["counts"]] for report in reports)
    assert replayed == recorded != []
    # The marker checks two baselines.
    baseline_count = source.count(".assert_baseline(") + 2 * source.count("baseline=True")
    assert [row["change"] for row in reports[1]["baselines"]] == ["same"] * baseline_count


def test_tutorial_and_readme_picture_match_real_output(project):
    first_test, second_test = read_code_blocks(TUTORIAL, "python")
    baseline_session, growth_session, recording_session = read_code_blocks(TUTORIAL, "console")
    old_prompt, new_prompt = re.search(r"Change `(.+?)` to `(.+?)`", read_text(TUTORIAL)).groups()
    (project.path / "pyproject.toml").unlink()
    project.write("test_support.py", first_test)
    run_session(project, baseline_session)[-1].assert_outcomes(passed=1)
    assert [baseline["source"] for baseline in project.read_baselines()] == ["estimate"]

    project.edit("test_support.py", old_prompt, new_prompt)
    failure, _, last_run = run_session(project, growth_session)
    failure.assert_outcomes(failed=1)
    last_run.assert_outcomes(passed=1)
    picture = ElementTree.parse(ROOT / "docs/failure.svg")
    command, *picture_lines = ("".join(text.itertext()) for text in picture.iterfind("{*}text"))
    start = failure.outlines.index(picture_lines[0])
    assert (command, picture_lines) == ("$ pytest", failure.outlines[start : start + len(picture_lines)])

    project.write("test_support.py", first_test.replace(old_prompt, new_prompt) + second_test)
    run_session(project, recording_session)[-1].assert_outcomes(passed=2)
    [fixture] = project.read_fixtures()
    assert [baseline["tokens"] for baseline in project.read_baselines()] == [fixture["input_tokens"]] * 2

    project.edit("test_support.py", "discount code", "discount code for every bicycle")
    project.replay("-k", "test_prompt_size").stdout.fnmatch_lines(
        ["No fixture for this request*", "To record it: FORCE_VCR=1 pytest*", "*1 failed*"]
    )


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    text = re.sub(r"^```.*?^```", "", read_text(page), flags=re.MULTILINE | re.DOTALL)
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_text(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_readme_lists_every_page():
    readme = read_text(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
