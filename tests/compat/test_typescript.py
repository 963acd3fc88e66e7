"""The official TypeScript SDKs share fixtures with the Python SDKs, through `tokvcr run`."""

import json
import os
import shutil

import pytest

from tests.support.paths import ROOT

PACKAGE_DIRECTORY = ROOT / "tests/compat/typescript"
IS_INSTALLED = shutil.which("npm") and (PACKAGE_DIRECTORY / "node_modules").is_dir()
pytestmark = pytest.mark.skipif(
    not IS_INSTALLED and not os.environ.get("CI"),
    reason=f"needs Node.js 26, and npm ci in {PACKAGE_DIRECTORY}",
)

# The requests of counts.test.ts.
PYTHON_SUITE = """
import json, os, pathlib, uuid
import anthropic, openai
from google import genai

PROMPT = f"Where is order {uuid.uuid4()}?"
SCORE = {"type": "number", "minimum": 0.0, "maximum": 1.0, "multipleOf": 1e-07}
SCHEMA = {"type": "object", "properties": {"score": SCORE, "2": {"type": "string"}}}
DECLARATION = {"name": "rate", "parameters_json_schema": SCHEMA}

def test_counts():
    gemini = genai.Client(api_key=os.environ.get("GEMINI_API_KEY", "dummy"))
    openai_key = os.environ.get("OPENAI_API_KEY", "dummy")
    project = os.environ.get("GOOGLE_CLOUD_PROJECT", "dummy")
    vertex = genai.Client(vertexai=True, project=project, location="global")
    counts = {
        "anthropic": anthropic.Anthropic().messages.count_tokens(
            model="claude-sonnet-4-6",
            messages=[{"role": "user", "content": PROMPT}],
            tools=[{"name": "rate", "input_schema": SCHEMA}],
        ).input_tokens,
        "openai": openai.OpenAI(api_key=openai_key).responses.input_tokens.count(
            model="gpt-5",
            input=PROMPT,
            tools=[{"type": "function", "name": "rate", "parameters": SCHEMA, "strict": False}],
        ).input_tokens,
        "gemini": gemini.models.count_tokens(
            model="gemini-2.5-flash",
            contents=[
                {"role": "user", "parts": [{"text": PROMPT}]},
                {"role": "model", "parts": [{"function_call": {"name": "rate", "args": {"score": 1.0}}}]},
            ],
        ).total_tokens,
        "vertex-gemini": vertex.models.count_tokens(
            model="gemini-2.5-flash",
            contents=PROMPT,
            config={"tools": [{"function_declarations": [DECLARATION]}]},
        ).total_tokens,
    }
    pathlib.Path("counts.json").write_text(json.dumps(counts))
"""


@pytest.fixture(autouse=True)
def _install_package(project):
    for name in ("package.json", "counts.test.ts"):
        shutil.copy(PACKAGE_DIRECTORY / name, project.path)
    (project.path / "node_modules").symlink_to(PACKAGE_DIRECTORY / "node_modules")
    project.write("test_counts.py", PYTHON_SUITE)


def run_npm_test(project, **variables):
    # The network guard covers only Python, so disable what Node.js would send elsewhere.
    variables |= {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "METADATA_SERVER_DETECTION": "none"}
    return project.run_cli("run", "--", "npm", "test", env=variables)


def test_typescript_replays_what_python_recorded(project, service):
    project.record().assert_outcomes(passed=1)
    fixtures, request_count = project.read_fixtures(), len(service.requests)
    assert [list(fixture["masked"]) for fixture in fixtures] == [["uuid"]] * 4
    expected_counts = (project.path / "counts.json").read_text()

    result = run_npm_test(project, EXPECTED_COUNTS=expected_counts)
    assert (result.ret, result.errlines[-1]) == (0, "tokvcr: 4 replayed, 0 recorded, 0 missed, 0 errors.")

    result = run_npm_test(project, EXPECTED_COUNTS=expected_counts, SWALLOW_MISS="1")
    assert (result.ret, result.errlines[-1]) == (1, "tokvcr: 4 replayed, 0 recorded, 1 missed, 0 errors.")
    result.stdout.fnmatch_lines(["* pass 5", "* fail 0"])
    result.stderr.fnmatch_lines(["*+ Never recorded"])
    assert (project.read_fixtures(), len(service.requests)) == (fixtures, request_count)


def test_python_replays_what_typescript_recorded(project):
    result = run_npm_test(project, **project.recording_env)
    assert (result.ret, result.errlines[-1]) == (0, "tokvcr: 0 replayed, 4 recorded, 0 missed, 0 errors.")

    project.replay().assert_outcomes(passed=1)

    counts = json.loads((project.path / "counts.json").read_bytes())
    assert sorted(counts.values()) == sorted(fixture["input_tokens"] for fixture in project.read_fixtures())
