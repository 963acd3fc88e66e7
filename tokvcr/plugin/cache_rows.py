"""Builds a test's row of `Report.cache`."""

from tokvcr.checks.cache_simulator import simulate_usage
from tokvcr.checks.costs import compute_optional_cost
from tokvcr.core.results import CacheRow, CacheTurn
from tokvcr.engine.session import Session


def add_cache_row(session: Session, *, includes_cost: bool) -> None:
    """`includes_cost` imports the price table, which is slow."""
    measurements = [entry.measurement for entry in session.scope.generations]
    results = simulate_usage(session.effective_settings, measurements)
    turns = [
        CacheTurn(
            read_tokens=result.read_tokens,
            write_tokens=result.write_tokens,
            uncached_tokens=result.uncached_tokens,
            output_tokens=measurement.usage.output if measurement.usage else None,
        )
        for measurement, result in zip(measurements, results, strict=True)
    ]
    usd = compute_optional_cost(session.effective_settings, measurements, results) if includes_cost else None
    session.results.report.cache.append(CacheRow(test=session.scope.test, turns=turns, usd=usd))
