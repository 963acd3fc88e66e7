"""The counts of the generation requests that are sent inside `tokens.watch()`."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from tokvcr.api.count import Count, check_baseline, raise_failure
from tokvcr.api.limits import check_total_budget
from tokvcr.budget import Budget, Tolerance
from tokvcr.checks.caching import check_hit_rate
from tokvcr.checks.costs import compute_total_cost, list_cache_results
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.session import Session


class WatchedCounts(list[Count]):
    """A count for each generation request, in the order sent."""

    def __init__(self, session: Session, fallback: bool | str) -> None:
        self._session, self.fallback = session, fallback
        self._counts_skipped = False
        self._skipped: list[tuple[str, Callable[[], CountEntry]]] = []

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int):
            self.resolve_skipped()
        return super().__getitem__(index)

    def skip(self, backend: str, measure: Callable[[], CountEntry]) -> None:
        self._skipped.append((backend, measure))
        if self._counts_skipped:
            self.resolve_skipped()

    def resolve_skipped(self) -> None:
        """Count the requests of providers that are not adopted, if the block has no others."""
        __tracebackhide__ = True
        skipped, self._skipped = self._skipped, []
        self._counts_skipped |= bool(skipped and not self)
        for backend, measure in skipped:
            if self._counts_skipped:
                self.add(self._session, measure())
            else:
                self._session.handler.report_skipped(backend)

    def add(self, session: Session, entry: CountEntry) -> None:
        self.append(Count(session, entry))

    @property
    def total(self) -> int:
        self.resolve_skipped()
        return sum(self)

    def assert_within(self, budget: int | str | Budget) -> WatchedCounts:
        """Assert that the total of all the requests is within `budget`."""
        __tracebackhide__ = True
        self._assert_not_empty()
        raise_failure(check_total_budget(max(self)._session, [count._entry for count in self], budget))
        return self

    def assert_baseline(
        self,
        name: str | None = None,
        tolerance: int | str | Tolerance | None = None,
        *,
        inexact: bool = False,
    ) -> WatchedCounts:
        """Assert that the requests do not exceed their baseline. `inexact` allows a fallback."""
        __tracebackhide__ = True
        self._assert_not_empty()
        raise_failure(check_baseline(self, name, tolerance, inexact=inexact))
        return self

    def assert_cache_hit_rate(self, minimum: str) -> WatchedCounts:
        """Assert that `minimum`, such as `"80%"`, of the input is read from an initially cold cache."""
        __tracebackhide__ = True
        self._assert_not_empty()
        measurements = [count._entry.measurement for count in self]
        raise_failure(check_hit_rate(self[0]._session.effective_settings, measurements, minimum))
        return self

    def cost(self, calls: int = 1) -> Decimal:
        """Return the USD for `calls` runs of the requests, each from a cold cache, with recorded output."""
        __tracebackhide__ = True
        self._assert_not_empty()
        settings, measurements = (
            self[0]._session.effective_settings,
            [count._entry.measurement for count in self],
        )
        return compute_total_cost(settings, measurements, list_cache_results(settings, measurements), calls)

    def _assert_not_empty(self) -> None:
        __tracebackhide__ = True
        self.resolve_skipped()
        if not self:
            raise_failure("No request has been seen, so there is no total to check.")
