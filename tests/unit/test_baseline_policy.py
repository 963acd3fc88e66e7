"""Baseline decisions, as tables. A request is identified by its token count unless `fields` say otherwise."""

import pytest

from tests.unit.test_moves import build_baseline, build_index
from tokvcr.budget import Tolerance
from tokvcr.checks.baseline_policy import decide_check, should_commit
from tokvcr.checks.baseline_writer import BaselineWriter
from tokvcr.checks.comparison import compare_baselines
from tokvcr.checks.moves import find_orphans, index_by_request, may_have_moved
from tokvcr.core.results import RunCoverage
from tokvcr.engine.run_results import RunResults
from tokvcr.storage.baseline_store import BaselineStore

MODES = ("replay", "record", "accept")
STORED = build_baseline("a", 200)


def decide(old, new, mode, tolerance=0, may_have_moved=lambda new: False):
    row = compare_baselines(old, new)
    return decide_check(
        old, new, row, mode=mode, tolerance=Tolerance.parse(tolerance), may_have_moved=may_have_moved
    )


def summarize_decision(decision):
    return decision.violation if decision.is_failure else "save" if decision.should_save else "pass"


# The stored baseline, the new one, the tolerance, and the result in each of `MODES`.
DECISIONS = {
    "missing": (None, STORED, 0, "missing save save"),
    "unchanged": (STORED, STORED, 0, "pass pass pass"),
    "shrunk": (STORED, build_baseline("a", 199), 0, "pass save save"),
    "grown": (STORED, build_baseline("a", 201), 0, "grown grown save"),
    "over a token tolerance": (STORED, build_baseline("a", 204), 3, "grown grown save"),
    "at a token tolerance": (STORED, build_baseline("a", 204), 4, "pass pass save"),
    "over a percent tolerance": (STORED, build_baseline("a", 204), "1.9%", "grown grown save"),
    "at a percent tolerance": (STORED, build_baseline("a", 204), "2%", "pass pass save"),
    "other request of equal size": (STORED, build_baseline("a", 200, keys=["other"]), 0, "pass save save"),
    "other source": (STORED, build_baseline("a", 9, source="estimate"), 0, "incomparable incomparable save"),
    "other endpoint": (STORED, build_baseline("a", 200, custom_endpoint=True), 0, "pass pass save"),
    "orphan checked again": (build_baseline("a", 200, heirs=[]), STORED, 0, "pass save save"),
}


@pytest.mark.parametrize(("old", "new", "tolerance", "expected"), DECISIONS.values(), ids=DECISIONS)
def test_decision_in_each_mode(old, new, tolerance, expected):
    assert [summarize_decision(decide(old, new, mode, tolerance)) for mode in MODES] == expected.split()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"keys": ["other"], "prompt": "other"}, "prompt"),
        ({"keys": ["other"], "model": "other"}, "model"),
        ({"keys": ["other"], "model": "other", "prompt": "other"}, "prompt and model"),
        ({}, "provider"),
        ({"keys": ["other"], "backend": "vertex"}, "provider"),
    ],
)
def test_cause_of_growth(fields, expected):
    new = build_baseline("a", 210, **{"keys": STORED.keys, "prompt": STORED.prompt} | fields)
    assert compare_baselines(STORED, new).cause == expected


@pytest.mark.parametrize(
    ("outcome", "mode", "is_stored", "is_shared_fixture", "expected"),
    [
        ("passed", "record", True, False, True),
        ("failed", "accept", False, False, False),
        ("failed", "accept", False, True, False),
        ("skipped", "accept", False, False, False),
        ("skipped", "record", True, True, True),
        ("xfailed", "record", False, False, True),
        ("xfailed", "record", True, False, False),
        ("xfailed", "accept", False, False, True),
        ("xfailed", "accept", True, False, True),
    ],
)
def test_should_commit(outcome, mode, is_stored, is_shared_fixture, expected):
    assert (
        should_commit(outcome, mode=mode, is_stored=is_stored, is_shared_fixture=is_shared_fixture)
        is expected
    )


def simulate_run(store, sizes, mode, *, whole_suite=True):
    """Check `sizes` in tests that otherwise pass. Return whether the run passes."""
    stored, checked, results, has_failed = store.load(), build_index(sizes), RunResults(), False
    tests = {test for test, _ in checked}

    def is_deleted(test):
        return test not in tests

    def is_move_candidate(new):
        return may_have_moved(new, stored, index_by_request(stored.values()), is_deleted)

    for identity, new in checked.items():
        results.baselines[identity] = compare_baselines(stored.get(identity), new)
        decision = decide(stored.get(identity), new, mode, may_have_moved=is_move_candidate)
        has_failed |= decision.is_failure
        if decision.is_changed:
            results.changed[identity] = new
        if decision.needs_review:
            results.unreviewed[identity] = decision.violation
        if decision.should_save:
            results.updates[identity] = new
    coverage = RunCoverage(collected=list(tests), passed=list(tests), whole_suite=whole_suite)
    orphans = find_orphans(stored, results.changed, checked, tests, is_deleted)
    writer = BaselineWriter(store, results)
    rejections = writer.review_updates(stored, orphans, coverage, is_accepting=mode == "accept")
    writer.save_updates()
    return not (has_failed or any(rejections))


CASES = {"t[0]": 99, "t[1]": 10}
# The stored sizes, the checked sizes, whether replay and recording pass, and the sizes after recording.
RUNS = {
    "renamed": ({"a": 10}, {"b": 10}, True, {"a": 10, "b": 10}),
    "renamed and grown": ({"a": 10}, {"b": 11}, False, {"a": 10}),
    "renamed and shrunk": ({"a": 10}, {"b": 9}, False, {"a": 10}),
    "one of two renames grown": ({"a": 10, "b": 20}, {"c": 10, "d": 21}, False, {"a": 10, "b": 20}),
    "parameter deleted, other grown": (CASES, {"t[0]": 50}, False, CASES),
    "parameters swapped": (CASES, {"t[0]": 10, "t[1]": 99}, True, {"t[0]": 10, "t[1]": 99}),
    "parameters swapped, one grown": (CASES, {"t[0]": 50, "t[1]": 99}, False, CASES),
    "parameter grown into a copy": (CASES, {"t[0]": 99, "t[1]": 99}, False, CASES),
}


@pytest.mark.parametrize(("before", "after", "is_passing", "expected"), RUNS.values(), ids=RUNS)
def test_displaced_baseline_hides_no_growth(tmp_path, before, after, is_passing, expected):
    store = BaselineStore(tmp_path)
    store.save(list(build_index(before).values()))
    assert simulate_run(store, after, "replay") is is_passing
    assert store.load() == build_index(before)
    assert simulate_run(store, after, "record") is is_passing
    assert {test.partition("::")[2]: old.tokens for (test, _), old in store.load().items()} == expected

    assert simulate_run(store, after, "accept")
    assert simulate_run(store, after, "replay")
    assert simulate_run(store, after | {"unrelated": 500}, "record")


def test_accepting_part_of_the_suite_resolves_an_orphan_only_for_its_file(tmp_path):
    store = BaselineStore(tmp_path)
    store.save([STORED])
    assert simulate_run(store, {"b": 250}, "accept", whole_suite=False)
    assert simulate_run(store, {"b": 250, "c": 300}, "record")
    assert not simulate_run(store, {"b": 250, "c": 300, "other.py::d": 400}, "record")
