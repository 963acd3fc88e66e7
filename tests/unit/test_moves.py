"""The rule for moved requests and orphans, on plain data. A request is identified by its token count."""

import pytest

from tokvcr.checks.moves import (
    find_orphans,
    find_storable_moves,
    is_rename_candidate,
    resolve_orphans,
    review_changes,
)
from tokvcr.core.results import RunCoverage
from tokvcr.storage.records import Baseline


def build_baseline(test, tokens, name="", **fields):
    test = test if "::" in test else f"a.py::{test}"
    defaults = {"model": "model", "backend": "direct", "keys": [f"key{tokens}"], "prompt": f"prompt{tokens}"}
    return Baseline(test=test, name=name, tokens=tokens, **defaults | fields)


def build_index(sizes):
    baselines = (build_baseline(test, tokens) for test, tokens in sizes.items())
    return {baseline.identity: baseline for baseline in baselines}


def get_name(test):
    return test.removeprefix("a.py::")


REVIEWS = {
    "new test": ({"a": 10}, {"a": 10, "b": 99}, {}, set()),
    "copy of a live request": ({"a": 10}, {"a": 10, "b": 10}, {}, set()),
    "shrunk": ({"a": 10}, {"a": 9}, {}, set()),
    "deleted": ({"a": 10, "b": 20}, {"b": 20}, {}, set()),
    "appended parameter": ({"t[0]": 10}, {"t[0]": 10, "t[1]": 99}, {}, set()),
    "all parameters shrunk": ({"t[0]": 10, "t[1]": 20}, {"t[0]": 9, "t[1]": 19}, {}, set()),
    "renamed": ({"a": 10}, {"b.py::b": 10}, {"b.py::b": "a"}, set()),
    "renamed and grown": ({"a": 10}, {"b.py::b": 11}, {}, {"b.py::b"}),
    "renamed and shrunk": ({"a": 10}, {"b": 9}, {}, {"b"}),
    "renamed over a larger test": ({"a": 10, "b": 99}, {"b": 50}, {}, {"b"}),
    "one of two renames grown": ({"a": 10, "b": 20}, {"c": 10, "d": 21}, {"c": "a"}, {"d"}),
    "grown into a copy": ({"a": 10, "b": 20}, {"c": 20, "d": 20}, {"c": "b"}, {"d"}),
    "tolerated growth beside an orphan": ({"a": 10, "b": 20}, {"b": 21}, {}, set()),
    "first parameter deleted": ({"t[0]": 10, "t[1]": 99}, {"t[0]": 99}, {"t[0]": "t[1]"}, set()),
    "deleted and grown": ({"t[0]": 99, "t[1]": 10}, {"t[0]": 50}, {}, {"t[0]"}),
    "deleted and grown into tolerance": ({"t[0]": 99, "t[1]": 10}, {"t[0]": 100}, {}, {"t[0]"}),
    "swapped": ({"t[0]": 99, "t[1]": 10}, {"t[0]": 10, "t[1]": 99}, {"t[0]": "t[1]", "t[1]": "t[0]"}, set()),
    "swapped and grown": ({"t[0]": 99, "t[1]": 10}, {"t[0]": 50, "t[1]": 99}, {"t[1]": "t[0]"}, {"t[0]"}),
    "inserted and grown": ({"t[0]": 10}, {"t[0]": 5, "t[1]": 50}, {}, {"t[0]", "t[1]"}),
}


@pytest.mark.parametrize(("before", "after", "moves", "conflicts"), REVIEWS.values(), ids=REVIEWS)
def test_review_changes(before, after, moves, conflicts):
    stored, checked = build_index(before), build_index(after)
    changed = {identity: new for identity, new in checked.items() if new != stored.get(identity)}
    review = review_changes(stored, changed, find_orphans(stored, changed, checked, (), lambda test: True))
    assert {get_name(test): get_name(old.test) for (test, _), old in review.moves.items()} == moves
    assert {get_name(test) for test, _ in review.conflicts} == conflicts


def test_resolved_orphan_is_neither_a_source_nor_a_conflict():
    orphan = build_baseline("a", 10, heirs=[])
    assert review_changes({orphan.identity: orphan}, build_index({"b": 10, "c": 99}), [orphan]) == ({}, {})


def test_same_request_with_a_higher_count_is_not_a_move():
    orphan, new = build_baseline("a", 10), build_baseline("b", 10)
    new.tokens = 11
    review = review_changes({orphan.identity: orphan}, {new.identity: new}, [orphan])
    assert review == ({}, {new.identity: [orphan]})


@pytest.mark.parametrize(("tokens", "is_orphan"), [(9, False), (10, True), (11, True)])
def test_unchecked_name_of_a_script_is_an_orphan_only_if_a_new_name_reaches_it(tokens, is_orphan):
    old, new = build_baseline("<module>", 10, "old"), build_baseline("<module>", tokens, "new")
    orphans = find_orphans({old.identity: old}, {new.identity: new}, [new.identity], (), lambda test: False)
    assert bool(orphans) == is_orphan


@pytest.mark.parametrize(
    ("heirs", "test", "expected"),
    [
        (None, "b.py::x", True),
        ([], "a.py::x", False),
        (["x"], "b.py::x[1]", True),
        (["x"], "a.py::xy", False),
        (["C"], "a.py::C::x", True),
        (["C::x"], "a.py::C", True),
        (["b.py"], "b.py::x", True),
        (["*"], "b.py::x", True),
        (["*"], "a.py::x", False),
    ],
)
def test_is_rename_candidate(heirs, test, expected):
    assert is_rename_candidate(test, build_baseline("old", 10, heirs=heirs)) == expected


@pytest.mark.parametrize(
    ("coverage", "accepted_test", "expected"),
    [
        (RunCoverage(whole_suite=True), "b.py::x", [[]]),
        (
            RunCoverage(
                collected=["a.py::x", "b.py::y[1]"], passed=["a.py::x"], incomplete=["c.py"], whole_suite=True
            ),
            "a.py::x",
            [["c.py", "y"]],
        ),
        (
            RunCoverage(collected=["a.py::x", "a.py::y", "b.py::z"], passed=["a.py::x"]),
            "a.py::x",
            [["*", "y"]],
        ),
        (RunCoverage(collected=["b.py::x"], passed=["b.py::x"]), "b.py::x", []),
        (
            RunCoverage(collected=[f"b.py::x{index}" for index in range(101)], whole_suite=True),
            "a.py::x",
            [["*"]],
        ),
    ],
    ids=["whole suite", "skipped nodes", "own file", "other file", "most tests deselected"],
)
def test_resolve_orphans(coverage, accepted_test, expected):
    resolved = resolve_orphans([build_baseline("old", 10)], [(accepted_test, "")], coverage)
    assert [orphan.heirs for orphan in resolved] == expected


@pytest.mark.parametrize(
    ("passed", "expected_count"), [(["a.py::t[1]"], 0), (["a.py::t[0]", "a.py::t[1]"], 1)]
)
def test_overwriting_move_is_stored_only_after_every_parameter_passed(passed, expected_count):
    stored = build_index({"t[0]": 99, "t[1]": 10, "t[2]": 20})
    moves = {("a.py::t[1]", ""): stored["a.py::t[2]", ""]}
    coverage = RunCoverage(collected=["a.py::t[0]", "a.py::t[1]"], passed=passed)
    assert len(find_storable_moves(moves, stored, coverage)) == expected_count
