"""The verdict, totals, problems and notes of a report, shared by all renderers."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tokvcr.core.results import BaselineRow, CountRow, DriftRow, Problem, Report, UpgradeRow
from tokvcr.reports.cache_totals import describe_run_cost
from tokvcr.reports.ordering import is_over_budget, sort_rows
from tokvcr.text.numbers import format_quantity

type Color = Literal["red", "green", "yellow"] | None

CHANGE_COLORS: dict[str, Color] = {"grown": "yellow", "shrunk": "green"}
_EXACT_SOURCES = ("api", "usage")
# Each predicate has a singular and a plural form.
_CHANGE_PREDICATES = {
    "grown": ("grew", "grew"),
    "shrunk": ("shrank", "shrank"),
    "new": ("is new", "are new"),
    "removed": ("was removed", "were removed"),
    "same": ("changed at about the same cost", "changed at about the same cost"),
}


class Verdict(NamedTuple):
    text: str
    color: Color


class Total(NamedTuple):
    amount: int
    label: str
    color: Color = None


class TotalGroup(NamedTuple):
    """`details` are subsets of `totals`."""

    title: str
    totals: list[Total]
    details: list[Total]


def get_source_labels(row: CountRow | BaselineRow | UpgradeRow | DriftRow) -> tuple[str, ...]:
    """Return the labels of a count that is inexact, or not from the provider's own endpoint."""
    source = () if isinstance(row, DriftRow) or row.source in _EXACT_SOURCES else (row.source,)
    return ("custom endpoint", *source) if row.custom_endpoint else source


def get_distinct_problems(report: Report) -> list[Problem]:
    # Every xdist worker reports the same collection-time problem.
    return sort_rows({(row.test, row.kind, row.message): row for row in report.problems}.values())


def decide_verdict(report: Report) -> Verdict:
    if failures := _list_failures(report):
        return Verdict(f"Failed: {', '.join(failures)}", "red")
    changes: Counter[str] = Counter(row.change for row in report.baselines if row.change != "same")
    if changes:
        return Verdict(f"Changed: {describe_changes(changes)}", "yellow" if changes["grown"] else "green")
    if report.baselines:
        return Verdict("Passed: no baseline grew", "green")
    if report.counts or report.upgrades or report.drifts:
        return Verdict("Passed: no baseline was checked", "green")
    return Verdict("Nothing was counted", None)


def describe_changes(changes: Mapping[str, int]) -> str:
    """`changes` has the number of baselines for each value of `BaselineRow.change`."""
    return ", ".join(
        _format_clause(count, "baseline", *predicates)
        for change, predicates in _CHANGE_PREDICATES.items()
        if (count := changes.get(change))
    )


def compute_totals(report: Report) -> list[TotalGroup]:
    """Return the non-zero totals of requests, baselines and store entries."""
    sources: Counter[str] = Counter()
    for row in report.counts:
        sources[row.source] += row.calls
    # Several workers may each record one request, so keys are counted rather than calls.
    recorded = len({row.key for row in report.counts if row.recorded and row.source != "estimate"})
    problems = _count_problems(report)
    requests = [
        Total(sum(sources[source] for source in _EXACT_SOURCES), "exact"),
        Total(sources["converted"], "converted"),
        Total(sources["fallback"], "from a fallback"),
        Total(sources["estimate"], "estimated", "yellow"),
        Total(sum(report.untracked.values()), "not tracked", "yellow"),
        Total(problems["miss"], "missed", "red"),
        Total(problems["failure"], "failed", "red"),
    ]
    request_details = [
        Total(sources.total() - sources["estimate"] - recorded, "replayed"),
        Total(recorded, "recorded"),
        Total(sources["usage"], "from usage"),
        Total(sum(row.calls for row in report.counts if row.custom_endpoint), "from a custom endpoint"),
    ]
    changes = Counter(row.change for row in report.baselines)
    failed = {row.change for row in report.baselines if row.failed}
    baselines = [
        Total(
            changes[change],
            "unchanged" if change == "same" else change,
            "red" if change in failed else CHANGE_COLORS.get(change),
        )
        for change in ("new", "grown", "shrunk", "removed", "same")
    ]
    unused_count = len(report.unused_fixtures) + len(report.unused_baselines)
    store = [
        Total(_count_drifts(report), "drifted", "red"),
        Total(unused_count, "pruned" if report.pruned else "unused"),
    ]
    groups = [
        TotalGroup("Requests", _drop_zeros(requests), _drop_zeros(request_details)),
        TotalGroup("Baselines", _drop_zeros(baselines), []),
        TotalGroup("Store", _drop_zeros(store), []),
    ]
    return [group for group in groups if group.totals]


def list_total_lines(report: Report) -> list[str]:
    """Return a line for each group of totals, and one for the cost of the run."""
    lines = [
        f"{title}: {_join_totals(totals)}" + (f" ({_join_totals(details)})" if details else "")
        for title, totals, details in compute_totals(report)
    ]
    return [*lines, run_cost] if (run_cost := describe_run_cost(report)) else lines


def list_untracked_reasons(report: Report) -> list[str]:
    reasons = sorted(report.untracked.items(), key=lambda item: (-item[1], item[0]))
    return [f"{format_quantity(count, 'request')}: {reason}" for reason, count in reasons]


def list_unused_entries(report: Report) -> list[tuple[str, list[str]]]:
    """Return a title and the names for each kind of unused entry."""
    state = "pruned" if report.pruned else "unused"
    hint = "" if report.pruned else " (delete with pytest --tokvcr-prune)"
    return [
        (format_quantity(len(names), f"{state} {noun}") + hint, sorted(names))
        for noun, names in (("fixture", report.unused_fixtures), ("baseline", report.unused_baselines))
        if names
    ]


def get_notes(report: Report) -> list[str]:
    return sorted(set(report.notes))


def _list_failures(report: Report) -> list[str]:
    changes = Counter(
        "cache" if row.cause == "cache" and row.change != "grown" else row.change
        for row in report.baselines
        if row.failed
    )
    cache_loss_count = changes.pop("cache", 0)
    problems = _count_problems(report)
    clauses = (
        (changes["grown"], "baseline", "grew", "grew"),
        (cache_loss_count, "baseline", "lost prompt cache reads", "lost prompt cache reads"),
        (changes.total() - changes["grown"], "baseline", "needs accepting", "need accepting"),
        (sum(map(is_over_budget, report.counts)), "request", "is over budget", "are over budget"),
        (problems["miss"], "request", "has no fixture", "have no fixture"),
        (problems["failure"], "error", "occurred", "occurred"),
        (_count_drifts(report), "fixture", "drifted", "drifted"),
        (sum(row.failed for row in report.upgrades), "request", "fails the upgrade", "fail the upgrade"),
    )
    failures = [_format_clause(*clause) for clause in clauses if clause[0]]
    return failures or (["see the notes"] if report.failed else [])


def _format_clause(count: int, noun: str, singular: str, plural: str) -> str:
    return f"{format_quantity(count, noun)} {singular if count == 1 else plural}"


def _count_problems(report: Report) -> Counter[str]:
    return Counter(problem.kind for problem in get_distinct_problems(report))


def _count_drifts(report: Report) -> int:
    return len({row.key for row in report.drifts if row.rewritten})


def _drop_zeros(totals: list[Total]) -> list[Total]:
    return [total for total in totals if total.amount]


def _join_totals(totals: list[Total]) -> str:
    return ", ".join(f"{total.amount:,} {total.label}" for total in totals)
