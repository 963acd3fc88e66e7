"""Merges the reports of several CI shards, or of the projects in one run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tokvcr.core.results import Report, RunCoverage
from tokvcr.reports.ordering import Record, group_rows, sort_rows

# Each row list of a report, with the function that identifies a row that has no test.
_ROW_IDS: dict[str, Callable[[Any], str]] = {
    "counts": lambda row: row.key or str(row.tokens),
    "baselines": lambda row: row.name,
    "upgrades": lambda row: row.key,
    "drifts": lambda row: row.key,
    "problems": lambda row: row.message,
    "cache": lambda row: repr(row.turns),
}


def merge_shards(reports: Iterable[Report]) -> Report:
    """The unused lists are dropped: an entry that one shard did not use may be used by another."""
    shards = list(reports)
    if len(shards) == 1:
        return shards[0]
    merged = Report(
        notes=_merge_names(shard.notes for shard in shards),
        untracked=_sum_untracked(shards),
        failed=any(shard.failed for shard in shards),
        usage=_merge_coverage([shard.usage for shard in shards]),
    )
    for field, get_id in _ROW_IDS.items():
        setattr(merged, field, _select_rows((getattr(shard, field) for shard in shards), get_id))
    return merged


def combine_reports(reports: Mapping[str, Report], prefixes: Mapping[str, str]) -> Report:
    """`reports` and `prefixes` are keyed by project name. A prefix makes test ids unique in the run."""
    if len(reports) == 1:
        return next(iter(reports.values()))
    combined = Report(
        pruned=any(report.pruned for report in reports.values()),
        untracked=_sum_untracked(reports.values()),
        failed=any(report.failed for report in reports.values()),
    )
    for name, report in reports.items():
        prefix = prefixes[name]
        for field in _ROW_IDS:
            rows = (replace(row, test=row.test and prefix + row.test) for row in getattr(report, field))
            getattr(combined, field).extend(rows)
        combined.unused_fixtures += report.unused_fixtures
        combined.unused_baselines += (prefix + label for label in report.unused_baselines)
        combined.notes += (f"{name}: {note}" for note in report.notes)
        combined.usage.projects[name] = report.usage
    return combined


def select_usage(report: Report, project_directory: Path) -> RunCoverage:
    """Return one project's usage. Reports may come from another machine, so names match by suffix."""
    names = [name for name in report.usage.projects if project_directory.as_posix().endswith(f"/{name}")]
    return report.usage.projects.get(max(names, key=len, default="."), report.usage)


def _sum_untracked(reports: Iterable[Report]) -> dict[str, int]:
    return dict(sum((Counter(report.untracked) for report in reports), Counter()))


def _merge_coverage(runs: list[RunCoverage]) -> RunCoverage:
    merged = RunCoverage(whole_suite=any(run.whole_suite for run in runs))
    for field in RunCoverage.__struct_fields__:
        if lists := [value for run in runs if isinstance(value := getattr(run, field), list)]:
            setattr(merged, field, _merge_names(lists))
    for name in _merge_names(run.projects for run in runs):
        merged.projects[name] = _merge_coverage([run.projects[name] for run in runs if name in run.projects])
    return merged


def _select_rows[R: Record](row_lists: Iterable[list[R]], get_id: Callable[[R], str]) -> list[R]:
    """Take each test's rows from the last list that has any, unless that would hide a failure."""
    selected: dict[tuple[str, str], list[R]] = {}
    for rows in row_lists:
        for group_id, group in group_rows(
            rows, lambda row: (row.test, "" if row.test else get_id(row))
        ).items():
            if _has_failure(group) or not _has_failure(selected.get(group_id, [])):
                selected[group_id] = group
    return sort_rows(row for group in selected.values() for row in group)


def _has_failure(rows: Iterable[Record]) -> bool:
    return any(getattr(row, "failed", False) or getattr(row, "rewritten", False) for row in rows)


def _merge_names(collections: Iterable[Iterable[str]]) -> list[str]:
    return sorted({name for names in collections for name in names})
