"""The median of paired measurements, with a distribution-free confidence interval (the sign test's)."""

from collections.abc import Iterable
from math import comb, inf
from statistics import median

CONFIDENCE = 0.95


def compute_ratios(numerators: Iterable[float], denominators: Iterable[float]) -> list[float]:
    """A denominator that noise made zero or negative gives an infinite ratio."""
    pairs = zip(numerators, denominators, strict=True)
    return [numerator / denominator if denominator > 0 else inf for numerator, denominator in pairs]


def format_interval(samples: Iterable[float], unit: str, precision: int = 1) -> str:
    ordered = sorted(samples)
    trim_count = _get_trim_count(len(ordered))
    middle, low, high = (
        f"{value:,.{precision}f}" for value in (median(ordered), ordered[trim_count], ordered[~trim_count])
    )
    return f"{middle}{unit} ({low} to {high})"


def describe_interval(sample_count: int) -> str:
    coverage = _compute_coverage(sample_count, _get_trim_count(sample_count))
    return f"the median of {sample_count} paired rounds, with its {coverage:.0%} confidence interval"


def _get_trim_count(sample_count: int) -> int:
    """Return how many samples to drop from each end. Under 6, even the range is below `CONFIDENCE`."""
    candidates = range(sample_count // 2)
    return max((n for n in candidates if _compute_coverage(sample_count, n) >= CONFIDENCE), default=0)


def _compute_coverage(sample_count: int, trim_count: int) -> float:
    return 1 - 2 * sum(comb(sample_count, n) for n in range(trim_count + 1)) / 2**sample_count
