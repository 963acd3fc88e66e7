"""Writes a workload as a test module, the same for every recorder."""

import json
from collections.abc import Iterator
from itertools import islice

from benchmarks.clients import CLIENTS, MODEL, Client
from benchmarks.prompts import Request
from benchmarks.recorders import FLOOR, RECORDERS
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import Workload
from tests.support.fake_server import compute_fake_count

# Requests and clients are built at import, outside the timed tests. Only the cassette recorders read the
# marker and request `vcr_config`, but every suite has both, so that pytest's own work is equal.
_MODULE = """
import json
from pathlib import Path

import pytest

from benchmarks.clients import CLIENTS

pytestmark = pytest.mark.vcr
CLIENT = CLIENTS[{client!r}]
WARM_UP, *CASES = [
    {{"requests": list(map(CLIENT.convert_request, case["requests"])), "counts": case["counts"]}}
    for case in json.loads(Path({cases_file!r}).read_bytes())
]
EXPECTED = (count for case in (WARM_UP, *CASES) for count in case["counts"])
{set_up}


@pytest.fixture(scope="module")
def vcr_config():
    return {{"match_on": {match_on!r}}}


@pytest.mark.parametrize("case", [WARM_UP])
def test_warm_up({parameters}):
    assert {counts} == case["counts"]


@pytest.mark.parametrize("case", CASES)
def test_timed({parameters}):
    assert {counts} == case["counts"]
"""
_CLIENT_FIELDS = {
    "set_up": "count_requests = CLIENT.build_counter(None)",
    "parameters": "case",
    "counts": 'count_requests(case["requests"])',
}
_FLOOR_FIELDS = _CLIENT_FIELDS | {"set_up": "count_requests = CLIENT.build_counter(EXPECTED)"}
_TOKENS_FIELDS = {
    "set_up": "",
    "parameters": "case, tokens",
    "counts": '[tokens.count(model=CLIENT.model, **request) for request in case["requests"]]',
}


def write_suite(sandboxes: list[Sandbox], name: str, workload: Workload, seeds: Iterator[int]) -> None:
    """Each request consumes one of `seeds`, so that no two workloads of a project share a fixture."""
    cases = []
    for call_count in (1, *[workload.calls_per_test] * workload.test_count):
        requests = [workload.build_request(seed) for seed in islice(seeds, call_count)]
        counts = [_compute_expected_count(CLIENTS[workload.client], request) for request in requests]
        cases.append({"requests": requests, "counts": counts})
    cases_file = sandboxes[0].path / f"{name}.json"
    cases_file.write_text(json.dumps(cases))
    for sandbox in sandboxes:
        fields = _FLOOR_FIELDS if sandbox.recorder == FLOOR else _CLIENT_FIELDS
        if (sandbox.recorder, workload.client) == ("tokvcr", "tokens"):
            fields = _TOKENS_FIELDS
        match_on = list(RECORDERS[sandbox.recorder].match_on)
        module = _MODULE.format(
            client=workload.client, cases_file=str(cases_file), match_on=match_on, **fields
        )
        sandbox.write(f"test_{name}.py", module)


def get_timed_test_prefix(name: str) -> str:
    """Return the prefix of the ids of the timed tests of workload `name`."""
    return f"test_{name}.py::test_timed"


def _compute_expected_count(client: Client, request: Request) -> int:
    if client.model != MODEL:
        request = client.convert_request(request)
        request |= request.pop("config", {})
    return compute_fake_count(model=client.model, **request)
