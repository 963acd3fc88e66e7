"""`--tokvcr-refresh` requests each count again, and rewrites only the fixtures that drifted."""

from tests.e2e.helpers import JUNIT, parse_summary, read_failures

SUITE = """
import pytest
from app import count_text, count_sized

def test_plain(): count_sized(100)

@pytest.mark.parametrize("index", range(4))
def test_shared(index): count_sized(200)

def test_masked(): count_text("Order aaaaaaaa-aaaa-4aaa-aaaa-aaaaaaaaaaaa")
"""


def read_token_counts(project):
    return sorted(fixture["input_tokens"] for fixture in project.read_fixtures())


def test_drift_is_reported_rewritten_and_fails_the_run(project, service, workers):
    project.write("test_it.py", SUITE)
    project.record()
    masked_count = read_token_counts(project)[0]
    service.drift = 2
    project.edit("test_it.py", "aaaaaaaa-", "bbbbbbbb-")
    result = project.record("--tokvcr-refresh", *workers)

    result.assert_outcomes(passed=6)
    assert result.ret == 1
    assert read_token_counts(project) == [masked_count + 2, 102, 202]
    result.stdout.fnmatch_lines(["Drift", "*100*102*+2*+2*rewritten*test_plain*"])
    result.stdout.fnmatch_lines(["*200*202*+2*rewritten*test_shared[[]0[]]*"])
    result.stdout.fnmatch_lines(["*+2*rewritten*test_masked*"])
    assert "(6 replayed" in "".join(parse_summary(result))
    assert parse_summary(result)[-1] == "Store: 3 drifted"


def test_refresh_without_drift_sends_each_request_once_and_writes_nothing(project, service):
    project.write("test_it.py", SUITE)
    project.record()
    previous_files = project.read_files()
    service.requests.clear()
    project.edit("test_it.py", "aaaaaaaaaaaa", "a1a1aaaaaaaa")
    result = project.record("--tokvcr-refresh")
    assert (result.ret, len(service.counts)) == (0, 4)
    assert "Drift" not in parse_summary(result)
    assert project.read_files() == previous_files


def test_refresh_keeps_fixture_on_error_and_replaces_corrupt_fixture(project, service):
    project.write("test_it.py", SUITE)
    project.record()
    previous_files = project.read_files()
    name = next(name for name, content in previous_files.items() if b'"input_tokens": 200' in content)
    project.write(f"fixtures/{name}", previous_files[name][:50])
    service.force(401)
    project.record("--tokvcr-refresh", JUNIT).assert_outcomes(passed=5, failed=1)
    assert "401" in read_failures(project)["test_plain"]
    assert project.read_files() == previous_files
