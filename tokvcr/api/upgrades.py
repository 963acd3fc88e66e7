"""Counts requests on another model and reports the comparison: for one count, or for the whole suite."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tokvcr.bootstrap.part_counter import SessionPartCounter
from tokvcr.budget import Tolerance
from tokvcr.checks.upgrades import (
    Target,
    Upgrade,
    UpgradeOutcome,
    build_upgrade_row,
    describe_upgrade_failure,
    find_ambiguous_upgrade,
    find_cache_flags,
    find_total_flags,
)
from tokvcr.core.results import Problem, UpgradeRow
from tokvcr.engine.concurrency import map_concurrently
from tokvcr.engine.context import Scope
from tokvcr.engine.measurement import CountEntry, Measurement
from tokvcr.engine.model_change import measure_on_model
from tokvcr.engine.session import Session
from tokvcr.errors import FixtureMiss, RequestError, TokvcrError

_MAX_REPORTED_FAILURES = 3


def measure_upgrade(session: Session, entry: CountEntry, model: str) -> Measurement:
    """Measure the request on `model`, and add the comparison to the report."""
    upgraded = measure_on_model(session, entry.measurement, model)
    _report_upgrade(session, entry, model, UpgradeOutcome(upgraded), None)
    return upgraded


def check_upgrade(
    session: Session, entry: CountEntry, model: str, max_growth: int | str | Tolerance
) -> str | None:
    tolerance = Tolerance.parse(max_growth)
    outcome = _measure_outcome(session, entry.measurement, model, None)
    row = _report_upgrade(session, entry, model, outcome, tolerance)
    assert outcome.upgraded
    return (
        describe_upgrade_failure(row, entry.measurement, outcome.upgraded, tolerance) if row.failed else None
    )


def run_preview(
    session: Session,
    upgrades: Sequence[Upgrade],
    max_growth: Tolerance | None,
    progress: Callable[[int, int], None],
) -> None:
    """Runs after the last test, when no mock, network blocker or frozen clock is active."""
    entries, settings = session.preview_counts, session.effective_settings
    targets = [Target(entry.measurement.model, entry.measurement.backend) for _, entry in entries]
    if find_ambiguous_upgrade(upgrades, set(targets), settings):
        return
    new_models = {
        target: dict.fromkeys(upgrade.new for upgrade in upgrades if upgrade.applies_to(target, settings))
        for target in set(targets)
    }
    pending = [
        (test, entry, model)
        for (test, entry), target in zip(entries, targets, strict=True)
        for model in new_models[target]
    ]
    jobs = {_get_job_key(entry.measurement, model): (entry.measurement, model) for _, entry, model in pending}
    results = map_concurrently(
        lambda job: _preview_outcome(session, *job), list(jobs.values()), enabled=session.options.is_recording
    )
    outcomes = {}
    for key, outcome in zip(jobs, results, strict=True):
        outcomes[key] = outcome
        progress(len(outcomes), len(jobs))

    def get_upgraded(model: str, measurement: Measurement) -> Measurement | None:
        return outcomes.get(_get_job_key(measurement, model), UpgradeOutcome(measurement)).upgraded

    rows: dict[object, UpgradeRow] = {}
    for test, entry, model in pending:
        key = _get_job_key(entry.measurement, model)
        if not outcomes[key].problem:
            row = build_upgrade_row(session.effective_settings, test, entry, model, outcomes[key], max_growth)
            row.flags += find_total_flags(session.effective_settings, entry, partial(get_upgraded, model))
            if (first := rows.setdefault((test, key), row)) is not row:
                first.calls += 1
                first.flags += [flag for flag in row.flags if flag not in first.flags]
    # Drop the comparisons that tests made themselves, which would count twice in the total.
    report, previewed = session.results.report, set(map(_get_row_key, rows.values()))
    report.upgrades = [
        *(row for row in report.upgrades if _get_row_key(row) not in previewed),
        *rows.values(),
    ]
    report.problems += _summarize_problems(
        [outcome.problem for outcome in outcomes.values() if outcome.problem]
    )


def _report_upgrade(
    session: Session, entry: CountEntry, model: str, outcome: UpgradeOutcome, max_growth: Tolerance | None
) -> UpgradeRow:
    row = build_upgrade_row(session.effective_settings, session.scope.test, entry, model, outcome, max_growth)
    rows = session.results.report.upgrades
    for index, existing in enumerate(rows):
        if _get_row_key(existing) == _get_row_key(row):
            rows[index] = row if max_growth else existing
            return row
    rows.append(row)
    return row


def _get_row_key(row: UpgradeRow) -> object:
    return row.test, row.key or row.before, row.model_after


def _get_job_key(measurement: Measurement, model: str) -> object:
    options = measurement.max_tokens, repr(measurement.generation_options), measurement.prepared
    return measurement.key or id(measurement), measurement.model, measurement.prompt, options, model


def _measure_outcome(
    session: Session, old: Measurement, model: str, preview_scope: Scope | None
) -> UpgradeOutcome:
    new = measure_on_model(session, old, model, preview_scope, expects_rejection=preview_scope is not None)
    flags = find_cache_flags(SessionPartCounter(session, preview_scope), session.effective_settings, old, new)
    return UpgradeOutcome(new, cache_flags=list(flags))


def _preview_outcome(session: Session, measurement: Measurement, model: str) -> UpgradeOutcome:
    scope = Scope()
    try:
        return _measure_outcome(session, measurement, model, scope)
    except (FixtureMiss, TokvcrError) as error:
        if isinstance(error, RequestError) and not scope.problems:
            return UpgradeOutcome(None, rejection=str(error))
        return UpgradeOutcome(None, problem=next(iter(scope.problems), ("failure", str(error))))


def _summarize_problems(problems: list[tuple[str, str]]) -> Iterator[Problem]:
    if miss_count := sum(kind == "miss" for kind, _ in problems):
        message = (
            f"No fixture for {miss_count:,} of the upgrade's counts. "
            "To record them, run the same command with FORCE_VCR=1."
        )
        yield Problem(test="", kind="miss", message=message)
    failures = list(dict.fromkeys(message for kind, message in problems if kind != "miss"))
    yield from (
        Problem(test="", kind="failure", message=message) for message in failures[:_MAX_REPORTED_FAILURES]
    )
