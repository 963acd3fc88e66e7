"""Runs the step of action.yml against a fake `gh`, and lints the workflows that the docs give."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.compat.test_docs import read_code_blocks
from tests.support.paths import ROOT

BOT = "github-actions[bot]"
READ_ONLY_ERROR = "Resource not accessible by integration (HTTP 403)"
ACTION = yaml.safe_load((ROOT / "action.yml").read_bytes())
WORKFLOWS = [block for block in read_code_blocks(ROOT / "docs/ci.md", "yaml") if "\njobs:" in block]


def require_programs(*names):
    is_missing = not all(map(shutil.which, names))
    return pytest.mark.skipif(is_missing and not os.environ.get("CI"), reason=f"needs {names} on PATH")


class Runner:
    def __init__(self, directory):
        self.directory, self.comments = directory, []
        self.summary_path = directory / "summary"
        gh_path = directory / "gh"
        command = shlex.join([sys.executable, "-IS", str(ROOT / "tests/support/fake_gh.py")])
        gh_path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        gh_path.chmod(0o755)

    def add_comment(self, login, body):
        self.comments.append({"id": len(self.comments), "user": {"login": login}, "body": body})

    def get_bodies(self):
        return [comment["body"].partition("\n")[2] for comment in self.comments]

    def run_action(self, text, *, inputs=None, errors=None, pull_request="7"):
        context = {
            "github.workflow": "tests",
            "github.job": "test",
            "github.token": "dummy",
            "github.event.pull_request.number": pull_request,
        }

        def evaluate_expressions(value):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context[match[1]], value)

        for name, definition in ACTION["inputs"].items():
            context[f"inputs.{name}"] = (inputs or {}).get(name, evaluate_expressions(definition["default"]))
        if text is not None:
            (self.directory / context["inputs.report"]).write_bytes(text.encode())
        state_path = self.directory / "state.json"
        state_path.write_text(json.dumps({"comments": self.comments, "errors": errors or {}}))
        (step,) = ACTION["runs"]["steps"]
        environment = {name: evaluate_expressions(value) for name, value in step["env"].items()} | {
            "PATH": f"{self.directory}{os.pathsep}{os.environ['PATH']}",
            "FAKE_GH_STATE": str(state_path),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": "http://127.0.0.1",
            "GITHUB_REPOSITORY": "owner/name",
            "GITHUB_STEP_SUMMARY": str(self.summary_path),
        }
        command = ["bash", "-c", evaluate_expressions(step["run"])]
        result = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        self.comments = json.loads(state_path.read_bytes())["comments"]
        return result


@require_programs("bash", "jq")
class TestStep:
    @pytest.fixture
    def runner(self, tmp_path):
        return Runner(tmp_path)

    def test_later_run_updates_only_its_own_comment(self, runner):
        runner.run_action("First")
        marker = runner.comments.pop()["body"].partition("\n")[0]
        for _ in range(120):
            runner.add_comment("contributor", f"{marker}\nCopied")
        runner.add_comment(BOT, f"Coverage\n{marker}")
        runner.run_action("Other job", inputs={"comment-id": "tests/test-2"})
        runner.run_action("Second")
        runner.add_comment(BOT, "Lint\nLast")
        assert runner.run_action("Third").returncode == 0
        assert runner.get_bodies() == [*["Copied"] * 120, marker, "Other job", "Third", "Last"]

    def test_report_and_inputs_are_data(self, runner):
        text = "$(touch created) `touch created` \"'\\n %s\r\n::error::text\nEOF\n@file 中😀\n"
        inputs = {"report": "-$(touch created) *.md", "comment-id": '"; touch created --> \n'}
        for _ in range(2):
            result = runner.run_action(text, inputs=inputs)
            assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        assert runner.get_bodies() == [text]
        assert runner.summary_path.read_bytes().decode() == f"{text}\n" * 2
        assert not (runner.directory / "created").exists()

    @pytest.mark.parametrize("method", ["GET", "POST"])
    def test_read_only_token_leaves_the_job_summary(self, runner, method):
        result = runner.run_action("Report", errors={method: READ_ONLY_ERROR})
        assert (result.returncode, runner.comments, runner.summary_path.read_text()) == (0, [], "Report\n")
        assert result.stdout.startswith("::notice::The token cannot comment")

    @pytest.mark.parametrize("method", ["GET", "POST"])
    def test_other_api_error_fails_the_step(self, runner, method):
        result = runner.run_action("Report", errors={method: "Bad Gateway (HTTP 502)"})
        assert (result.returncode, result.stderr, runner.comments) == (1, "gh: Bad Gateway (HTTP 502)\n", [])

    def test_event_without_pull_request_posts_no_comment(self, runner):
        result = runner.run_action("Report", pull_request="")
        assert (result.returncode, runner.comments, runner.summary_path.read_text()) == (0, [], "Report\n")

    @pytest.mark.parametrize("text", [None, ""])
    def test_missing_report_error_names_the_input(self, runner, text):
        result = runner.run_action(text)
        assert result.returncode == 1
        assert result.stdout.startswith("::error::report=tokens.md is missing or empty.")


@require_programs("actionlint", "shellcheck")
class TestLint:
    def run_actionlint(self, directory, workflows):
        """actionlint checks an action only through a workflow of the same repository that uses it."""
        (directory / ".git").mkdir()
        (directory / ".github/workflows").mkdir(parents=True)
        shutil.copy(ROOT / "action.yml", directory)
        for index, workflow in enumerate(workflows):
            (directory / f".github/workflows/{index}.yml").write_text(
                workflow.replace("OWNER/tokvcr@SHA", "./")
            )
        return subprocess.run(["actionlint"], cwd=directory, capture_output=True, text=True)

    def test_documented_workflows_pass(self, tmp_path):
        result = self.run_actionlint(tmp_path, WORKFLOWS)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")

    def test_unknown_input_is_detected(self, tmp_path):
        result = self.run_actionlint(tmp_path, [WORKFLOWS[0].replace("comment-id:", "unknown:")])
        assert 'input "unknown" is not defined in action "tokvcr report"' in result.stdout

    def test_script_passes_shellcheck(self):
        result = subprocess.run(
            ["shellcheck", ROOT / "action/publish-report.sh"], capture_output=True, text=True
        )
        assert (result.returncode, result.stdout) == (0, "")
