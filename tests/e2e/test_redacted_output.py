"""Secrets in a prompt or a test id reach no file and no output of tokvcr."""

import json

import pytest

from tests.unit.redaction.test_secret_kinds import BODY, FORMATTED_SECRETS, LABELLED_TEMPLATES, PERSONAL_DATA

API_KEY = "sk-ant-" + f"api03-{BODY}"
# Longer than the excerpt in a diff.
ENVIRONMENT = {"WAREHOUSE_PASS": "marlinfish-unlabelled-" * 10}
TOOL_RESULT = "\n".join(
    [
        *(template.replace("@@", "marlinfish", 1) for template in LABELLED_TEMPLATES),
        *FORMATTED_SECRETS,
        *PERSONAL_DATA,
        *ENVIRONMENT.values(),
    ]
)
REPORT_OPTIONS = [f"--tokvcr-report=out/report.{suffix}" for suffix in ("md", "json", "html")]
HELPERS = """
    import json, pathlib, pytest

    PROMPTS = json.loads(pathlib.Path("prompts.json").read_text())

    def count_prompt(tokens, prompt, **options):
        call = {"type": "tool_use", "id": "a", "name": "read", "input": {"pin_code": 731904}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": prompt}
        contents = [("user", "Read it."), ("assistant", [call]), ("user", [result])]
        messages = [{"role": role, "content": content} for role, content in contents]
        return tokens.count(model="claude-sonnet-4-6", messages=messages, **options)
"""


def find_leaks(*texts):
    secrets = ("marlinfish", "Zq8", "731904", *PERSONAL_DATA)
    return [line for text in texts for line in text.splitlines() if any(secret in line for secret in secrets)]


def read_output_files(project):
    files = project.read_files(".")
    del files["prompts.json"], files["test_it.py"]
    return [f"{name}\n{content.decode()}" for name, content in files.items()]


def write_suite(project, prompts, tests):
    project.write("prompts.json", json.dumps(prompts))
    project.write("test_it.py", HELPERS + tests)


def test_tool_result_is_redacted_in_fixtures_misses_and_reports(project):
    tests = """
    def test_it(tokens):
        count_prompt(tokens, PROMPTS[0]).assert_baseline()
    """
    options = ["-v", *REPORT_OPTIONS, "--junitxml=out/junit.xml"]
    write_suite(project, ["Nothing."], tests)
    project.record().assert_outcomes(passed=1)
    write_suite(project, [TOOL_RESULT], tests)
    for run in (project.replay, project.record):
        result = run(*options, env=ENVIRONMENT)
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["*+ password=⟦redacted⟧"])
        assert find_leaks(result.stdout.str(), *read_output_files(project)) == []


@pytest.mark.parametrize("store_requests", [True, False])
def test_test_ids_and_baseline_names_are_redacted_and_still_matched(project, store_requests):
    project.write_settings(store_requests=store_requests)
    tests = """
    @pytest.mark.parametrize("prompt", PROMPTS)
    def test_it(tokens, prompt):
        count_prompt(tokens, prompt + pathlib.Path("suffix.txt").read_text()).assert_baseline(prompt)
    """
    write_suite(project, [f"Use {API_KEY}", f"Use {API_KEY}{BODY}"], tests)
    project.write("suffix.txt", "")
    project.record(*REPORT_OPTIONS).assert_outcomes(passed=2)
    assert len({baseline["test"] for baseline in project.read_baselines()}) == 2
    assert find_leaks(*read_output_files(project)) == []

    project.write("suffix.txt", " and a few more words")
    project.replay().stdout.fnmatch_lines(["*FORCE_VCR=1 pytest test_it.py::test_it"])
    result = project.record(*REPORT_OPTIONS)
    result.assert_outcomes(failed=2)
    summary = result.stdout.str().partition("= tokvcr =")[2].partition("short test summary")[0]
    assert "test_it[Use ⟦redacted:" in summary
    assert find_leaks(summary, *read_output_files(project)) == []


def test_traceback_of_a_tokvcr_error_is_redacted(project):
    tests = """
    def test_request_error(tokens):
        count_prompt(tokens, PROMPTS[0], betas=5)

    def test_value_in_message(tokens):
        count_prompt(tokens, "Hello.", fallback=[PROMPTS[0]])

    def check_budget(tokens, prompt):
        count_prompt(tokens, prompt).assert_within(1)

    def test_budget(tokens):
        check_budget(tokens, "padding " * 50 + PROMPTS[0])
    """
    write_suite(project, [API_KEY], tests)
    result = project.record("--tb=long", "--showlocals", "--junitxml=out/junit.xml")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["E *RequestError: *"])
    assert find_leaks(result.stdout.str(), *read_output_files(project)) == []


def test_secret_that_a_fixture_already_stores_is_not_printed(project):
    tests = """
    def test_it(tokens):
        count_prompt(tokens, PROMPTS[0])
    """
    # Without the variable, the value is not recognised and is stored.
    write_suite(project, [f"Use {ENVIRONMENT['WAREHOUSE_PASS']} and more filler text here: one"], tests)
    project.record().assert_outcomes(passed=1)
    assert find_leaks(*read_output_files(project))
    (key,) = (name[12:-5] for name in project.read_files() if name.startswith("token-count-"))

    project.edit("prompts.json", "one", "two")
    results = [project.replay(env=ENVIRONMENT)]
    results += (project.run_cli("show", key, *options, env=ENVIRONMENT) for options in ([], ["--json"]))
    for result in results:
        assert "filler text here: one" in result.stdout.str()
        assert "fish" not in result.stdout.str()
        assert "unlabelled" not in result.stdout.str()


def test_report_from_an_earlier_release_is_redacted(project):
    test_id = f"test_it.py::test_it[{API_KEY}]"
    count = {"test": test_id, "key": "", "tokens": 5, "model": "claude-sonnet-4-6", "backend": "direct"}
    problem = {"test": test_id, "kind": "miss", "message": TOOL_RESULT}
    usage = {"passed": [test_id], "baselines": [f"{test_id} ({API_KEY})"]}
    project.write(
        "old.json", json.dumps({"version": 1, "counts": [count], "problems": [problem], "usage": usage})
    )
    for options in ([], ["--json"]):
        output = project.run_cli("report", "old.json", *options, env=ENVIRONMENT).stdout.str()
        assert "test_it[" in output
        assert find_leaks(output) == []
