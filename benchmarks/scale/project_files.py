"""Generates the cassettes and the git history of a project."""

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.clients import MODEL
from benchmarks.prompts import Request, build_small_request
from benchmarks.sandbox import Sandbox

COUNT_URL = "https://api.anthropic.com/v1/messages/count_tokens"
GENERATION_URL = "https://api.anthropic.com/v1/messages"

# Each test sets a baseline on its first count. The fixture after its last count is unused.
_BASELINE_TESTS = """
import pytest

from benchmarks.prompts import build_small_request

@pytest.mark.parametrize("first_seed", range(0, {fixture_count}, {step}))
def test_baseline(tokens, first_seed):
    seeds = range(first_seed, first_seed + {step} - 1)
    counts = [tokens.count(model={model!r}, **build_small_request(seed)) for seed in seeds]
    counts[0].assert_baseline()
"""
FIXTURES_PER_BASELINE = 5
# The count of the request with a given seed is this plus the seed.
FIRST_COUNT = 100


def build_cassette(url: str, exchanges: Iterable[tuple[Request, Request]]) -> Request:
    """Return a vcrpy cassette of request and response bodies."""
    headers = {"content-type": ["application/json"]}
    interactions = [
        {
            "request": {
                "method": "POST",
                "uri": url,
                "headers": {},
                "body": json.dumps({"model": MODEL} | body),
            },
            "response": {
                "status": {"code": 200, "message": "OK"},
                "headers": headers,
                "body": {"string": json.dumps(response)},
            },
        }
        for body, response in exchanges
    ]
    return {"version": 1, "interactions": interactions}


def create_store(sandbox: Sandbox, fixture_count: int) -> None:
    """Write fixtures and baselines with the sandbox's own tokvcr, so that they are in its format."""
    exchanges = (
        (build_small_request(seed), {"input_tokens": FIRST_COUNT + seed}) for seed in range(fixture_count)
    )
    sandbox.write("counts.json", json.dumps(build_cassette(COUNT_URL, exchanges)))
    sandbox.run_tokvcr("import", "counts.json")
    # Pruning keeps imported fixtures, so mark them as recorded by a test.
    for file in sandbox.list_fixture_files():
        file.write_bytes(file.read_bytes().replace(b'"external"', b'"test"'))
    module = _BASELINE_TESTS.format(model=MODEL, fixture_count=fixture_count, step=FIXTURES_PER_BASELINE)
    sandbox.write("test_all.py", module)
    sandbox.replay("--tokvcr-accept")


def commit_baselines(sandbox: Sandbox, files: list[Path], token_count: int) -> None:
    """Set every baseline in `files` to `token_count`, and commit them."""
    for file in files:
        file.write_bytes(re.sub(rb'(?<=tokens": )\d+', b"%d" % token_count, file.read_bytes()))
    _run_git(
        sandbox,
        "update-index",
        "--add",
        "--stdin",
        stdin="".join(f"{file.relative_to(sandbox.path)}\n" for file in files),
    )
    _run_git(sandbox, "commit", "-qm", f"Set baselines to {token_count}")


def create_repository(sandbox: Sandbox) -> None:
    _run_git(sandbox, "init", "-q")


def _run_git(sandbox: Sandbox, *args: str, stdin: str = "") -> None:
    settings = ("user.name=Benchmark", "user.email=benchmark@example.com", "maintenance.auto=false")
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *args]
    # Without the caller's GIT_DIR, which a hook would have set to another repository.
    subprocess.run(
        command, cwd=sandbox.path, env=sandbox.bench.environment, input=stdin, text=True, check=True
    )
