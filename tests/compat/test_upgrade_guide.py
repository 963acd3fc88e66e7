"""Follows docs/upgrades.md, with the page's own suite and commands."""

import re

import pytest

from tests.support.paths import ROOT
from tests.support.samples import (
    NEW_MODEL,
    OLD_MODEL,
)

PAGE = (ROOT / "docs" / "upgrades.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("backend", "prefix"), [("direct", ""), ("bedrock", "us.anthropic."), ("vertex", ""), ("foundry", "")]
)
def test_documented_upgrade_workflow(project, service, backend, prefix):
    def run_command(command):
        run = project.record if command.startswith("FORCE_VCR=1 ") else project.replay
        return run(*command.partition("pytest")[2].split())

    preview, gate, record, accept = re.findall(r"^(.*pytest.*?) +# ", PAGE, re.MULTILINE)
    project.write_settings(backend=backend)
    project.write(
        "test_suite.py",
        re.search(r"```python\n(.+?)```", PAGE, re.S)[1].replace(OLD_MODEL, prefix + OLD_MODEL),
    )
    project.record().assert_outcomes(passed=1)
    baselines = project.read_baselines()
    before = baselines[0]["tokens"]
    after = round(before * 1.3)

    previewed = run_command(preview)
    assert previewed.ret == 0
    previewed.stdout.fnmatch_lines([f"*{before} *{after} *+{after - before} *%*$*$*test_support_prompt*"])
    gated = run_command(gate)
    assert gated.ret == 1
    gated.stdout.fnmatch_lines(["*1 of 1 requests grew by more than 10%*", "*1 passed*"])

    project.edit("test_suite.py", OLD_MODEL, NEW_MODEL)
    previous_count = len(service.counts)
    switched = run_command(record)
    switched.assert_outcomes(failed=1)
    switched.stdout.fnmatch_lines(
        [f"*{before} -> {after} *", f"*Cause: the model changed, from *{OLD_MODEL} to *{NEW_MODEL}*"]
    )
    assert (service.counts[previous_count:], project.read_baselines()) == ([], baselines)

    assert run_command(accept).ret == 0
    assert project.read_baselines()[0]["tokens"] == after
    project.replay().assert_outcomes(passed=1)
