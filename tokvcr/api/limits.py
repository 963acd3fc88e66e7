"""Runs a limit check and records the limit for reports. Returns a failure message, or `None`."""

from collections.abc import Sequence

from tokvcr.bootstrap.part_counter import SessionPartCounter
from tokvcr.budget import Budget
from tokvcr.checks import limits
from tokvcr.checks.part_sizes import describe_largest_parts
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.session import Session


def check_budget(session: Session, entry: CountEntry, budget: int | str | Budget) -> str | None:
    budget = Budget.parse(budget)
    result = limits.check_budget(session.effective_settings, [entry.measurement], budget)
    if result.limit is not None:
        entry.budget = min(result.limit, entry.budget or result.limit)
        entry.budgets += (budget,)
    return _describe_failure(session, entry, result)


def check_total_budget(
    session: Session, entries: Sequence[CountEntry], budget: int | str | Budget
) -> str | None:
    budget, measurements = Budget.parse(budget), tuple(entry.measurement for entry in entries)
    result = limits.check_budget(session.effective_settings, measurements, budget, is_total=True)
    largest = max(entries, key=lambda entry: entry.measurement.tokens)
    if result.limit is not None:
        largest.total_budgets += ((budget, measurements),)
    return _describe_failure(session, largest, result, " of the largest request")


def check_window(session: Session, entry: CountEntry, reserve: int | str | Budget | None) -> str | None:
    result = limits.check_window(session.effective_settings, entry.measurement, reserve)
    if result.limit is not None:
        entry.reserve = reserve
    return _describe_failure(session, entry, result)


def _describe_failure(
    session: Session, entry: CountEntry, result: limits.LimitResult, qualifier: str = ""
) -> str | None:
    if result.failure is None or result.limit is None:
        return result.failure
    return "\n".join((result.failure, *describe_largest_parts(SessionPartCounter(session), entry, qualifier)))
