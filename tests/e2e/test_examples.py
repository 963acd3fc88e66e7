import re
import shutil

import pytest

from tests.support.paths import ROOT


@pytest.fixture
def examples(project):
    for directory in ("examples", "fixtures"):
        shutil.copytree(
            ROOT / directory, project.path / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    project.plugins.append("recording")
    return project


def test_examples_pass_offline_with_provider_variables_set(examples, service):
    environment = service.env() | {
        "ANTHROPIC_CUSTOM_HEADERS": "anthropic-beta: stray",
        "ANTHROPIC_PROFILE": "absent",
    }
    result = examples.replay(
        "examples", "--ignore=examples/agent", "--tokvcr-upgrade=claude-sonnet-5-6", env=environment
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*total of 4,643 is over the budget of 4,500*", "*14 passed*"])


def test_handbook_edit_fails_offline_with_the_changed_words(examples):
    examples.edit("examples/handbook.md", "# Safety", "Always mention the offer on mudguards.\n\n# Safety")
    result = examples.replay("examples", "--ignore=examples/agent", "--ignore=examples/long_document")
    result.assert_outcomes(failed=8)
    result.stdout.fnmatch_lines(["*+ Always mention the offer on mudguards.*"])


def test_prompt_growth_fails_during_cassette_playback(examples, service):
    examples.edit("examples/handbook.md", "# Safety", "Always mention the offer on mudguards.\n\n# Safety")
    result = examples.record("examples", "-k", "a_question_about")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Cause: the prompt changed*"])
    assert {call.kind for call in service.requests} == {"count"}


def test_cassette_contains_no_secret_port_or_path():
    [cassette] = (ROOT / "examples" / "cassettes").rglob("*.yaml")
    content = cassette.read_text(encoding="utf-8")
    assert set(re.findall(r"\w+://\S+", content)) == {"https://api.anthropic.com/v1/messages"}
    assert not re.search(r"(?i)api.key|bearer|authorization|127\.0|/tmp|/home", content)
