"""A token count: an `int` with its measurement, and the checks on it."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tokvcr.api import limits, upgrades
from tokvcr.bootstrap.part_counter import SessionPartCounter
from tokvcr.budget import Budget, Tolerance
from tokvcr.checks.caching import check_cacheable
from tokvcr.checks.costs import compute_cost
from tokvcr.checks.prefixes import find_cache_loss
from tokvcr.config.settings import normalize_arn
from tokvcr.core.results import Source
from tokvcr.engine.breakdown import compute_breakdown, get_estimate_method
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.outcomes import register_failure
from tokvcr.engine.session import Session
from tokvcr.redaction.secrets import redact_name
from tokvcr.text.display import sanitize_text

if TYPE_CHECKING:
    from tokvcr.bootstrap.baseline_checker import BaselineChecker


class Breakdown(dict[str, int]):
    """Tokens by part. `source` is `api` if the parts are from exact counts, else `estimate`."""

    def __init__(self, parts: dict[str, int], source: str, estimate_method: str = "") -> None:
        super().__init__(parts)
        self.source, self._estimate_method = source, estimate_method

    def __repr__(self) -> str:
        return super().__repr__() + (
            "" if self.source == "api" else f" (estimated by {self._estimate_method})"
        )


class Count(int):
    """A number of input tokens. A failed check raises `AssertionError`; one that passes returns the count."""

    _session: Session
    _entry: CountEntry

    def __new__(cls, session: Session, entry: CountEntry) -> Count:
        count = super().__new__(cls, entry.measurement.tokens)
        count._session, count._entry = session, entry
        return count

    @property
    def model(self) -> str:
        return self._entry.measurement.model

    @property
    def backend(self) -> str:
        return self._entry.measurement.backend

    @property
    def source(self) -> Source:
        """`api` and `usage` are exact. `converted`, `fallback` and `estimate` are not."""
        return self._entry.measurement.source

    @property
    def is_exact(self) -> bool:
        """Whether `source` is `api` or `usage`."""
        return self._entry.measurement.is_exact

    def assert_within(self, budget: int | str | Budget) -> Count:
        """Assert that the count is within `budget`: `12000`, `"12k"`, or `"10%"` of the window."""
        __tracebackhide__ = True
        raise_failure(limits.check_budget(self._session, self._entry, budget))
        return self

    def assert_fits(self, reserve: int | str | Budget | None = None) -> Count:
        """Assert that the input and the reserved output, by default `max_tokens`, fit the window."""
        __tracebackhide__ = True
        raise_failure(limits.check_window(self._session, self._entry, reserve))
        return self

    def assert_baseline(
        self,
        name: str | None = None,
        tolerance: int | str | Tolerance | None = None,
        *,
        inexact: bool = False,
    ) -> Count:
        """Assert that the count is within its baseline. `inexact` allows a count that is not exact."""
        __tracebackhide__ = True
        raise_failure(check_baseline([self], name, tolerance, inexact=inexact))
        return self

    def assert_cacheable(self) -> Count:
        """Assert that the request has valid cache breakpoints, and each prefix reaches the minimum."""
        __tracebackhide__ = True
        counter, settings = SessionPartCounter(self._session), self._session.effective_settings
        raise_failure(check_cacheable(counter, settings, self._entry.measurement))
        return self

    def assert_same_prefix(self, other: Count) -> Count:
        """Assert that this request would read the whole prefix that `other` cached."""
        __tracebackhide__ = True
        if not isinstance(other, Count):
            raise TypeError(f"assert_same_prefix takes another Count, not {type(other).__name__}.")
        settings = self._session.effective_settings
        raise_failure(find_cache_loss(other._entry.measurement, self._entry.measurement, settings))
        return self

    def assert_upgrade(self, model: str, max_growth: int | str | Tolerance) -> Count:
        """Assert that the same request on `model` grows by at most `max_growth`, in tokens or percent."""
        __tracebackhide__ = True
        raise_failure(upgrades.check_upgrade(self._session, self._entry, model, max_growth))
        return self

    def on(self, model: str) -> Count:
        """Count the same request on another model of the same backend."""
        __tracebackhide__ = True
        return Count(self._session, CountEntry(upgrades.measure_upgrade(self._session, self._entry, model)))

    def breakdown(self) -> dict[str, int]:
        """Return the tokens by part, which sum to the count. The result's `source` is `api` or `estimate`."""
        __tracebackhide__ = True
        entry = self._entry
        entry.breakdown = entry.breakdown or compute_breakdown(self._session, entry.measurement)
        if entry.measurement.has_exact_parts:
            return Breakdown(entry.breakdown, "api")
        return Breakdown(entry.breakdown, "estimate", get_estimate_method(self._session, entry.measurement))

    def cost(
        self,
        calls: int = 1,
        output_tokens: int = 0,
        cached_share: float = 0.0,
        cache_writes: int = 1,
        *,
        inference_geo: str | None = None,
        cache_ttl: str | None = None,
    ) -> Decimal:
        """Return the USD for `calls` calls. `cache_writes` of them write `cached_share`; the rest read it.

        `inference_geo` and `cache_ttl` (`"5m"` or `"1h"`) default to the request's own.
        """
        __tracebackhide__ = True
        return compute_cost(
            self._session.effective_settings,
            self._entry.measurement,
            calls=calls,
            output_tokens=output_tokens,
            cached_share=cached_share,
            cache_writes=cache_writes,
            inference_geo=inference_geo,
            cache_ttl=cache_ttl,
        )

    def __repr__(self) -> str:
        model = normalize_arn(self.model)
        fields = f"model={model!r}, backend={self.backend!r}, source={self.source!r}"
        if self.source == "estimate":
            fields += f", method={get_estimate_method(self._session, self._entry.measurement)!r}"
        return f"Count({int(self)}, {fields})"

    def __str__(self) -> str:
        return str(int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # The session cannot be pickled.
        return int, (int(self),)

    def __copy__(self) -> Count:
        return self

    def __deepcopy__(self, memo: object) -> Count:
        return self


def check_baseline(
    counts: Sequence[Count], name: str | None, tolerance: int | str | Tolerance | None, *, inexact: bool
) -> str | None:
    """Check the total of `counts`. Return the failure message, or `None` if it passes."""
    if name is not None and not (isinstance(name, str) and name.isprintable()):
        raise TypeError(f"name must be a single-line string, not {name!r}. Pass a tolerance as tolerance=...")
    checker: BaselineChecker = counts[0]._session.get_current().baseline_checker
    entries = [count._entry for count in counts]
    return checker.check_baseline(entries, redact_name(name) if name else "", tolerance, inexact=inexact)


def raise_failure(failure: str | None) -> None:
    __tracebackhide__ = True
    if failure:
        raise register_failure(sanitize_text(failure))
