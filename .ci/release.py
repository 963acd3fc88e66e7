"""Installs tokvcr as a user would, in fresh environments outside the checkout, and runs its main job there.

The matrix is each source (a wheel built here, and a git URL of HEAD) with no extra and with each extra alone.
Every extra is installed on both supported Pythons, and with both pytest 8 and 9.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.environment import remove_provider_variables  # noqa: E402
from tests.support.fake_server import METADATA_OFF, FakeServer  # noqa: E402

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NO_EXTRA = "none"
EXTRAS = (NO_EXTRA, *PROJECT["optional-dependencies"])
PYTHON_VERSIONS = ("3.14", "3.15")
PYTEST_VERSIONS = (8, 9)
SOURCES = ("wheel", "git")
SHIPPED_SUFFIXES = ("tokvcr/py.typed", "tokvcr.pth", "LICENSE", ".toml", ".html")
# The backends that an extra can record on.
BACKENDS = {
    "anthropic": ["direct", "foundry"],
    "bedrock": ["bedrock"],
    "vertex": ["vertex"],
    "openai": ["openai"],
    "gemini": ["gemini", "vertex-gemini"],
    # google-cloud-aiplatform depends on google-genai.
    "aiplatform": ["vertex-gemini"],
    "all": ["direct", "bedrock", "vertex", "foundry", "openai", "gemini", "vertex-gemini"],
}

COUNT_TESTS = """
import subprocess, sys, uuid
import pytest, tokvcr

PROMPT = f"Where is order {uuid.uuid4()}?"
MESSAGES = [{"role": "user", "content": PROMPT}]
REQUESTS = {
    "bedrock": {"model": "us.anthropic.claude-sonnet-4-6", "messages": MESSAGES},
    "openai": {"model": "gpt-5", "input": PROMPT},
    "gemini": {"model": "gemini-2.5-flash", "contents": PROMPT},
    "vertex-gemini": {"model": "gemini-2.5-flash", "contents": PROMPT},
}

@pytest.mark.parametrize("backend", BACKENDS)
def test_count(tokens, backend):
    request = REQUESTS.get(backend, {"model": "claude-sonnet-4-6", "messages": MESSAGES})
    tokens.count(backend=backend, **request).assert_within("1%").assert_baseline()

def test_child_process_joins_the_run():
    subprocess.run([sys.executable, "-c", "import sys; assert 'tokvcr.state' in sys.modules"], check=True)
"""
# By extra: a test that calls its library directly.
CLIENT_TESTS = {
    "anthropic": """
def test_anthropic():
    import anthropic

    client = anthropic.Anthropic()
    assert client.messages.count_tokens(model="claude-haiku-4-5", messages=MESSAGES).input_tokens
""",
    "bedrock": """
def test_boto3():
    import boto3

    body = {"converse": {"messages": [{"role": "user", "content": [{"text": PROMPT}]}]}}
    client = boto3.client("bedrock-runtime")
    assert client.count_tokens(modelId="anthropic.claude-sonnet-4-6", input=body)["inputTokens"]
""",
    "aiplatform": """
def test_aiplatform():
    import os
    from google.cloud import aiplatform_v1

    options = {"api_endpoint": os.environ.get("GOOGLE_VERTEX_BASE_URL", "http://127.0.0.1:1")}
    client = aiplatform_v1.LlmUtilityServiceClient(transport="rest", client_options=options)
    project = os.environ.get("GOOGLE_CLOUD_PROJECT", "dummy")
    model = f"projects/{project}/locations/global/publishers/google/models/gemini-2.5-flash"
    contents = [{"role": "user", "parts": [{"text": f"Cancel order {uuid.uuid4()}."}]}]
    assert client.count_tokens(request={"endpoint": model, "model": model, "contents": contents}).total_tokens
""",
}
# A suite that does not mention tokvcr. The fake server, or a cassette, is its mock of the model.
GATE_TESTS = """
import json, pathlib, urllib.request
import pytest

@pytest.mark.parametrize("name", ["edited", "unchanged"])
def test_reply(name):
    messages = [{"role": "user", "content": pathlib.Path(f"{name}.txt").read_text()}]
    body = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 10, "messages": messages}).encode()
    assert json.load(urllib.request.urlopen(urllib.request.Request(URL, body, HEADERS)))["content"]
"""
SERVER_CLIENT = """
import json, os, urllib.request, uuid

messages = [{"role": "user", "content": f"Where is order {uuid.uuid4()}?"}]
body = json.dumps({"model": "claude-sonnet-4-6", "messages": messages}).encode()
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens"
assert json.load(urllib.request.urlopen(url, body))["input_tokens"]
"""
MCP_SERVER = '''
from mcp.server import MCPServer

server = MCPServer("shop")

@server.tool()
def find_order(order_id: str) -> str:
    """Return the status of an order."""
    return "shipped"
'''
# tiktoken's own vocabularies are downloads, so this uses one token for each byte.
ESTIMATE_SCRIPT = """
import pypdf, tiktoken

ranks = {bytes([value]): value for value in range(256)}
assert tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={}).encode("a") == [97]
writer = pypdf.PdfWriter()
writer.add_blank_page(612, 792)
writer.write("page.pdf")
"""


class Install(NamedTuple):
    python_version: str
    pytest_version: int
    source: str
    extra: str
    # Whether tokvcr's own dependencies have the oldest versions that it allows.
    uses_oldest_dependencies: bool = False


class Environment:
    """Runs the programs of an install in a project. By default they get no provider variables."""

    def __init__(self, install: Install, directory: Path, service: FakeServer) -> None:
        self.install, self.service = install, service
        # Bytecode is cached by path, so the installs of one Python reuse a path, and not its contents.
        self.venv_directory = directory / "venv"
        self.project_directory = directory
        # What the `all` extra recorded, for the installs that have no SDK.
        self.shared_store = directory / "store"
        self.variables = remove_provider_variables(os.environ) | METADATA_OFF
        self.variables |= {"PYTHONPYCACHEPREFIX": str(directory / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}

    def write_file(self, name: str, text: str) -> None:
        (self.project_directory / name).write_text(text, encoding="utf-8")

    def start_project(self, settings: str = "") -> None:
        self.project_directory = Path(tempfile.mkdtemp(dir=self.venv_directory.parent))
        self.write_file("pyproject.toml", settings)

    def run_program(
        self, name: str, *args: object, records: bool = False, exit_code: int = 0, expected: str = ""
    ) -> str:
        variables = self.variables | (self.service.env() | {"FORCE_VCR": "1"} if records else {})
        count_before = len(self.service.counts)
        command = (self.venv_directory / "bin" / name, *args)
        output = run_command(*command, cwd=self.project_directory, env=variables, exit_code=exit_code)
        if expected not in output:
            sys.exit(f"{self.install}: `{name}` with {args} did not print {expected!r}\n{output}")
        if not records and len(self.service.counts) != count_before:
            sys.exit(f"{self.install}: `{name}` with {args} sent a count request without FORCE_VCR")
        return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", nargs="+", choices=EXTRAS, default=EXTRAS, help="`all` is always checked")
    extras = {"all", *parser.parse_args().extras}
    installs = [install for install in list_installs() if install.extra in extras]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        urls = {"wheel": build_wheel(directory / "dist").as_uri(), "git": f"git+{ROOT.as_uri()}"}

        def check_python_version(version: str) -> None:
            (directory / version).mkdir()
            for install in (install for install in installs if install.python_version == version):
                with FakeServer() as service:
                    environment = Environment(install, directory / version, service)
                    install_package(environment, urls[install.source])
                    check_install(environment)
                print(f"ok: {install}", flush=True)

        with ThreadPoolExecutor() as executor:
            list(executor.map(check_python_version, PYTHON_VERSIONS))


def list_installs() -> list[Install]:
    """Return `all` first, since others replay its counts. The rest of the order preserves cached bytecode."""
    installs = [
        Install(
            PYTHON_VERSIONS[(index + offset) % 2], PYTEST_VERSIONS[(index // 2 + offset) % 2], source, extra
        )
        for index, extra in enumerate(EXTRAS)
        for offset, source in enumerate(SOURCES)
    ]
    installs.append(Install(PYTHON_VERSIONS[0], PYTEST_VERSIONS[0], "wheel", "anthropic", True))
    return sorted(installs, key=lambda install: (install.extra != "all", install))


def build_wheel(output_directory: Path) -> Path:
    run_command("uv", "build", "--quiet", "--out-dir", output_directory, ROOT)
    (wheel,) = output_directory.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    if missing := [suffix for suffix in SHIPPED_SUFFIXES if not any(name.endswith(suffix) for name in names)]:
        sys.exit(f"The wheel has no file that ends with {missing}")
    return wheel


def install_package(environment: Environment, url: str) -> None:
    install, venv_directory = environment.install, environment.venv_directory
    shutil.rmtree(venv_directory, ignore_errors=True)
    run_command("uv", "venv", "--quiet", "--no-project", "--python", install.python_version, venv_directory)
    name = "tokvcr" if install.extra == NO_EXTRA else f"tokvcr[{install.extra}]"
    requirements = [f"{name} @ {url}", f"pytest=={install.pytest_version}.*"]
    if install.uses_oldest_dependencies:
        requirements += [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
    run_command("uv", "pip", "install", "-q", "--python", venv_directory, *requirements, cwd=venv_directory)


def check_install(environment: Environment) -> None:
    check_gate(environment)
    check_counts(environment)
    if check_feature := FEATURE_CHECKS.get(environment.install.extra):
        check_feature(environment)


def check_gate(environment: Environment) -> None:
    """With the `vcr` extra, the counts are imported from cassettes. Otherwise they are estimates."""
    has_cassettes, service = environment.install.extra in ("vcr", "all"), environment.service
    headers = {"x-api-key": service.account.api_key, "anthropic-version": "2023-06-01"}
    module = f"URL, HEADERS = '{service.url}/v1/messages', {headers}{GATE_TESTS}"
    environment.start_project()
    environment.write_file("test_app.py", module + ("pytestmark = pytest.mark.vcr" if has_cassettes else ""))
    environment.write_file("edited.txt", "Where is my order?")
    environment.write_file("unchanged.txt", "Cancel my order.")
    if has_cassettes:
        environment.run_program("pytest", "--record-mode=once")
    environment.run_program("tokvcr", "init", expected="--tokvcr-accept")
    fixture_count = len(list(environment.project_directory.glob("*/token-count-*.json")))
    if fixture_count != 2 * has_cassettes:
        sys.exit(f"{environment.install}: `tokvcr init` imported {fixture_count} fixtures")
    environment.run_program("pytest", "--tokvcr-accept", expected="2 passed")
    environment.write_file("edited.txt", "Where is my order? Answer in great detail, with every step.")
    output = environment.run_program("pytest", exit_code=1, expected="1 failed, 1 passed")
    if "Tokens grew" not in output:
        sys.exit(f"{environment.install}: the edited prompt did not fail as growth\n{output}")


def check_counts(environment: Environment) -> None:
    """Record on the extra's backends, if it has any. Replay with no credentials."""
    extra = environment.install.extra
    has_own_store = extra in BACKENDS and extra != "all"
    store = "fixtures" if has_own_store else environment.shared_store
    environment.start_project(f"[tool.tokvcr]\ndir = '{store}'\n")
    module = f"BACKENDS = {BACKENDS.get(extra, BACKENDS['all'])}{COUNT_TESTS}{CLIENT_TESTS.get(extra, '')}"
    environment.write_file("test_counts.py", module)
    if extra in BACKENDS:
        environment.run_program("pytest", records=True)
    environment.run_program("pytest", "-Werror", "--tokvcr-report=report.html")
    if not (environment.project_directory / "report.html").exists():
        sys.exit(f"{environment.install}: --tokvcr-report wrote no report.html")
    environment.run_program("tokvcr", "check")


def check_missing_extra_errors(environment: Environment) -> None:
    environment.run_program(
        "pytest", "--tokvcr-refresh", records=True, exit_code=1, expected="tokvcr[anthropic]"
    )
    environment.run_program("tokvcr", "run", "--", "true", exit_code=2, expected="tokvcr[server]")


def check_server(environment: Environment) -> None:
    python = environment.venv_directory / "bin/python"
    environment.run_program("tokvcr", "run", "--", python, "-c", SERVER_CLIENT, expected="1 replayed")


def check_mcp(environment: Environment) -> None:
    environment.write_file("shop.py", MCP_SERVER)
    environment.run_program("tokvcr", "context", "--mcp=shop=shop:server", expected="mcp__shop__find_order")


def check_estimates(environment: Environment) -> None:
    environment.run_program("python", "-c", ESTIMATE_SCRIPT)
    environment.write_file("prompt.txt", "Has my parcel shipped?")
    output = environment.run_program(
        "tokvcr", "count", "--json", "-mclaude-sonnet-4-6", "prompt.txt", "page.pdf"
    )
    text_count, pdf_count = json.loads(output)["counts"]
    if text_count["estimate_method"] != "ctok" or pdf_count["tokens"] <= text_count["tokens"]:
        sys.exit(f"{environment.install}: expected a ctok estimate, and a larger one for the PDF\n{output}")


# These run in the project of `check_counts`.
FEATURE_CHECKS = {
    NO_EXTRA: check_missing_extra_errors,
    "server": check_server,
    "mcp": check_mcp,
    "estimate": check_estimates,
}


def run_command(
    *command: object, cwd: Path = ROOT, env: dict[str, str] | None = None, exit_code: int = 0
) -> str:
    args = list(map(str, command))
    result = subprocess.run(
        args, cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if result.returncode != exit_code:
        sys.exit(f"`{' '.join(args)}` exited with {result.returncode}, expected {exit_code}\n{result.stdout}")
    return result.stdout


if __name__ == "__main__":
    main()
