"""Baseline decisions for counts from `usage` and for estimates, as tables. A letter is a request's id."""

import random

import pytest

from tests.unit.test_baseline_policy import MODES, decide, summarize_decision
from tokvcr.checks.comparison import compare_baselines
from tokvcr.checks.moves import review_changes
from tokvcr.storage.records import TRACKED_NAME, Baseline, RequestCount


def build_count(request_id, tokens, text_size=None, **fields):
    fields = {"normalized_tokens": tokens, "key": f"count-{request_id}"} | fields
    return RequestCount(request_id, tokens, text_size or tokens * 4, **fields)


def build_usage(request_id, tokens, text_size=None, **fields):
    return build_count(request_id, tokens, text_size, **{"source": "usage", "key": ""} | fields)


def build_estimate(request_id, tokens, error=5, text_size=None, **fields):
    return RequestCount(request_id, tokens, text_size or tokens * 4, source="estimate", error=error, **fields)


def build_total(requests, test="a.py::test", name=TRACKED_NAME):
    sources = {item.source for item in requests}
    return Baseline(
        test=test,
        name=name,
        tokens=sum(item.tokens for item in requests),
        model="model",
        backend="direct",
        keys=[item.key or item.id for item in requests],
        prompt="".join(item.key or item.id for item in requests),
        text_size=sum(item.text_size for item in requests),
        source=next(source for source in ("estimate", "usage", "api") if source in sources),
        requests=requests,
    )


COUNT, USAGE, ESTIMATE = build_count("a", 200), build_usage("a", 200), build_estimate("a", 200)
# Has a server tool, for example.
UNBOUNDED = build_estimate("u", 1000, 10**9)
SMALL = build_usage("s", 50)

# The stored requests, the new ones, and the result in each of `MODES`.
DECISIONS = {
    "usage unchanged": ([USAGE], [USAGE], "pass pass pass"),
    "usage grown": ([USAGE], [build_usage("b", 201)], "grown grown save"),
    "usage shrunk": ([USAGE], [build_usage("b", 199)], "pass save save"),
    "usage to equal count": ([USAGE], [build_count("a", 200, 900)], "pass save save"),
    "usage to higher count": ([USAGE], [build_count("a", 201)], "grown grown save"),
    "count to equal usage": ([COUNT], [USAGE], "pass save save"),
    "change that a lossy fixture cannot show": (
        [build_usage("a", 200, key="lossy", is_lossy=True)],
        [build_usage("b", 200, key="lossy", is_lossy=True)],
        "uncounted uncounted save",
    ),
    "estimate unchanged": ([ESTIMATE], [ESTIMATE], "pass pass pass"),
    "estimate drifted": ([ESTIMATE], [build_estimate("a", 900)], "pass pass pass"),
    "fixture deleted": ([USAGE], [build_estimate("a", 100)], "pass pass pass"),
    "estimate higher": ([USAGE], [build_estimate("b", 201)], "grown grown save"),
    "estimate equal": ([USAGE], [build_estimate("b", 200, 0)], "uncertain uncertain save"),
    "estimate lower by its error": ([USAGE], [build_estimate("b", 195)], "uncertain uncertain save"),
    "estimate lower by more": ([USAGE], [build_estimate("b", 194)], "pass pass save"),
    "estimate above the count as sent": (
        [build_count("a", 200, normalized_tokens=220)],
        [build_estimate("b", 203)],
        "grown grown save",
    ),
    "deletion from an unbounded estimate": ([UNBOUNDED], [build_estimate("b", 990)], "pass pass save"),
    "unbounded estimate lower": ([build_usage("a", 2000)], [UNBOUNDED], "uncertain uncertain save"),
    "lower estimate of longer text": ([ESTIMATE], [build_estimate("b", 100, 5, 801)], "grown grown save"),
    "count lower by the old error": ([ESTIMATE], [build_count("b", 195)], "uncertain uncertain save"),
    "count lower by more": ([ESTIMATE], [build_count("b", 194)], "pass save save"),
    "estimate to lower count": ([ESTIMATE], [build_count("a", 150)], "pass save save"),
    "estimate to count at the margin": ([ESTIMATE], [build_count("a", 209)], "pass save save"),
    "estimate to count over the margin": (
        [ESTIMATE],
        [build_count("a", 210)],
        "underestimated underestimated save",
    ),
    "margin includes the anchor's error": (
        [build_estimate("a", 200, anchor_error=10)],
        [build_count("a", 219)],
        "pass save save",
    ),
    "margin is bounded": ([UNBOUNDED], [build_count("u", 1271)], "underestimated underestimated save"),
    "estimate to much higher usage": ([ESTIMATE], [build_usage("a", 400)], "pass underestimated save"),
    "exact growth beside an estimate": (
        [USAGE, UNBOUNDED],
        [build_usage("b", 201), UNBOUNDED],
        "grown grown save",
    ),
    "exact reduction beside an estimate": (
        [USAGE, UNBOUNDED],
        [build_usage("b", 199), UNBOUNDED],
        "pass save save",
    ),
    "refresh beside an estimate": (
        [COUNT, UNBOUNDED],
        [build_count("a", 201), UNBOUNDED],
        "grown grown save",
    ),
    "growth beside a resolved estimate": (
        [USAGE, UNBOUNDED],
        [build_usage("b", 201), build_usage("u", 300)],
        "grown grown save",
    ),
    "longer text with cheaper masked values": (
        [build_usage("a", 200, normalized_tokens=None), UNBOUNDED],
        [build_usage("b", 198, 801, normalized_tokens=None), UNBOUNDED],
        "grown grown save",
    ),
    "estimated request removed": ([USAGE, UNBOUNDED], [USAGE], "pass save save"),
    "request added": ([USAGE], [USAGE, SMALL], "grown grown save"),
    "request repeated": ([ESTIMATE], [ESTIMATE, ESTIMATE], "grown grown save"),
    "request split": ([USAGE], [build_usage("b", 100), SMALL], "pass save save"),
    "two requests merged into a larger one": ([USAGE, SMALL], [build_usage("b", 210)], "grown grown save"),
    "one request grown, one shrunk": (
        [USAGE, SMALL],
        [build_usage("b", 100), build_usage("c", 51)],
        "grown grown save",
    ),
    "one estimate grown, one shrunk": (
        [USAGE, SMALL],
        [build_estimate("b", 100), build_estimate("c", 51)],
        "grown grown save",
    ),
}


@pytest.mark.parametrize(("old", "new", "expected"), DECISIONS.values(), ids=DECISIONS)
def test_decision_in_each_mode(old, new, expected):
    decisions = (decide(build_total(old), build_total(new), mode) for mode in MODES)
    assert list(map(summarize_decision, decisions)) == expected.split()


@pytest.mark.parametrize(("tokens", "expected"), [(205, "pass"), (206, "uncertain"), (211, "grown")])
def test_tolerance_must_cover_the_error(tokens, expected):
    new = build_total([build_estimate("b", tokens)])
    assert summarize_decision(decide(build_total([USAGE]), new, "replay", 10)) == expected


@pytest.mark.parametrize(("tokens", "expected"), [(194, "pass"), (200, "uncertain"), (201, "grown")])
def test_estimate_against_a_baseline_that_lists_no_requests(tokens, expected):
    old = Baseline("a.py::test", "", 200, "model", "direct", ["key"], "prompt")
    new = build_total([build_estimate("b", tokens)], name="")
    assert summarize_decision(decide(old, new, "replay")) == expected


def test_row_excludes_the_difference_of_an_unchanged_estimate():
    new = build_total([build_estimate("b", 212), build_usage("u", 300)])
    row = compare_baselines(build_total([USAGE, UNBOUNDED]), new)
    assert (row.change, row.before, row.after, row.cause) == ("grown", 1200, 1212, "prompt")


@pytest.mark.parametrize(
    ("request_count", "is_move"),
    [(ESTIMATE, True), (build_count("a", 204), True), (build_count("a", 300), False), (SMALL, False)],
)
def test_request_moves_whatever_its_source(request_count, is_move):
    old, new = build_total([ESTIMATE]), build_total([request_count], "a.py::renamed")
    review = review_changes({old.identity: old}, {new.identity: new}, [old])
    assert (bool(review.moves), bool(review.conflicts)) == (is_move, not is_move)


def test_higher_total_never_passes_and_recording_stores_no_estimate():
    generator = random.Random(0)

    def generate_requests(ids, builders):
        return [generator.choice(builders)(name, generator.randint(20, 60)) for name in ids]

    for _ in range(300):
        shared = generate_requests("st"[: generator.randint(0, 2)], [build_usage, build_estimate])
        old = generate_requests("abc"[: generator.randint(1, 3)], [build_count, build_usage])
        new = generate_requests("def"[: generator.randint(1, 3)], [build_count, build_usage, build_estimate])
        decision = decide(build_total(old + shared), build_total(new + shared), "record")
        if sum(item.tokens + item.error for item in new) > sum(item.tokens for item in old):
            assert decision.is_failure
        assert not (decision.should_save and any(item.is_estimate for item in new))
