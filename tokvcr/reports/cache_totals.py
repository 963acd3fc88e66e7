"""Sums the prompt cache use and the cost of tests."""

from collections.abc import Sequence
from math import fsum
from typing import NamedTuple

from tokvcr.core.results import CacheRow, Report
from tokvcr.text.numbers import format_dollars, format_percentage, format_quantity

_MIN_FIXED_POINT_USD = 0.0001


class CacheTotals(NamedTuple):
    """`output_tokens` and `usd` sum the known values, and are `None` if there is none."""

    turn_count: int
    read_tokens: int
    write_tokens: int
    uncached_tokens: int
    output_tokens: int | None
    turns_with_output: int
    usd: float | None
    unpriced_test_count: int

    @property
    def has_partial_output(self) -> bool:
        return 0 < self.turns_with_output < self.turn_count

    def format_hit_rate(self) -> str:
        input_tokens = self.read_tokens + self.write_tokens + self.uncached_tokens
        return format_percentage(self.read_tokens, input_tokens) if input_tokens else ""

    def format_cost(self) -> str:
        # A single request often costs less than a cent.
        if self.usd is not None and self.usd >= _MIN_FIXED_POINT_USD:
            return f"${self.usd:,.4f}"
        return format_dollars(self.usd)[0]

    def describe_output_coverage(self) -> str:
        return f"output recorded for {self.turns_with_output:,} of {format_quantity(self.turn_count, 'turn')}"


def sum_cache_rows(rows: Sequence[CacheRow]) -> CacheTotals:
    turns = [turn for row in rows for turn in row.turns]
    outputs = [turn.output_tokens for turn in turns if turn.output_tokens is not None]
    costs = [row.usd for row in rows if row.usd is not None]
    return CacheTotals(
        turn_count=len(turns),
        read_tokens=sum(turn.read_tokens for turn in turns),
        write_tokens=sum(turn.write_tokens for turn in turns),
        uncached_tokens=sum(turn.uncached_tokens for turn in turns),
        output_tokens=sum(outputs) if outputs else None,
        turns_with_output=len(outputs),
        usd=fsum(costs) if costs else None,
        unpriced_test_count=len(rows) - len(costs),
    )


def find_estimated_tests(report: Report) -> set[str]:
    """Return the tests that have both a cache row and an estimated count."""
    estimated_tests = {row.test for row in report.counts if row.source == "estimate"}
    return estimated_tests.intersection(row.test for row in report.cache)


def describe_run_cost(report: Report) -> str:
    """Return one line, or "" if no cost is known and no request uses the cache."""
    totals = sum_cache_rows(report.cache)
    clauses, caveats = [], []
    if totals.usd is not None:
        cost = totals.format_cost() if totals.usd < 1 else format_dollars(totals.usd)[0]
        clauses.append(f"{cost} at API prices")
        if totals.unpriced_test_count:
            caveats.append(f"no price for {format_quantity(totals.unpriced_test_count, 'test')}")
        if not totals.turns_with_output:
            caveats.append("input only")
        elif totals.has_partial_output:
            caveats.append(totals.describe_output_coverage())
    if totals.read_tokens or totals.write_tokens:
        clauses.append(f"{totals.format_hit_rate()} cache hit rate")
    if not clauses:
        return ""
    if estimated_tests := find_estimated_tests(report):
        caveats.append(f"estimated for {format_quantity(len(estimated_tests), 'test')}")
    return f"Whole run: {', '.join(clauses)}" + (f" ({'; '.join(caveats)})" if caveats else "")
