"""The checks that run after a test's body has passed: `within`, `baseline` and tracking."""

from collections.abc import Iterator
from itertools import chain

import pytest

from tokvcr.api.limits import check_budget
from tokvcr.engine.measurement import CountEntry
from tokvcr.engine.session import Session
from tokvcr.engine.tracked_request import TrackedRequest
from tokvcr.errors import TokvcrError
from tokvcr.plugin.cache_rows import add_cache_row
from tokvcr.plugin.marker import Marker
from tokvcr.plugin.stdlib_mocks import has_stdlib_mocks
from tokvcr.plugin.tracked_checks import check_unused_baseline, measure_tracked
from tokvcr.text.display import sanitize_text

__all__ = ["PostTestChecks", "add_cache_row"]

_INEXACT_ADVICE = "use @pytest.mark.tokvcr(baseline=True, inexact=True)"


class PostTestChecks:
    """Each method returns a failure message, or `None`."""

    def __init__(self, session: Session, item: pytest.Item, marker: Marker) -> None:
        self._session, self._item, self._marker = session, item, marker
        session.drain_child_events()
        # A request that is sent from now on belongs to the teardown.
        scope = session.scope
        self._requests: list[TrackedRequest | CountEntry] = scope.tracked
        scope.tracked = []
        self._is_tracked = session.is_tracking and scope.enabled
        # A fixture's mocks last until its teardown. Recording needs the network, which it may also block.
        self._is_deferred = any(isinstance(request, TrackedRequest) for request in self._requests) and (
            session.options.is_recording or has_stdlib_mocks()
        )

    def check_after_call(self) -> str | None:
        checks = [self._check_marker()]
        if not self._is_deferred:
            checks.append(self._check_tracked())
        return self._join_failures(chain(*checks))

    def check_after_teardown(self) -> str | None:
        return self._join_failures(self._check_tracked()) if self._is_deferred else None

    def _join_failures(self, results: Iterator[str | None]) -> str | None:
        if self._session.scope.problems:
            return None
        try:
            failures = dict.fromkeys(filter(None, results))
        except TokvcrError as error:
            return sanitize_text(str(error))
        return sanitize_text("\n\n".join(failures)) if failures else None

    def _check_marker(self) -> Iterator[str | None]:
        session, marker = self._session, self._marker
        entries = session.scope.counts
        if not entries:
            if not self._requests and self._expects_counts():
                yield "@pytest.mark.tokvcr has nothing to check: the test made no count."
            return
        yield self._check_within(entries)
        if marker.baseline:
            for name, group in (("largest", _sort_by_size(entries)[:1]), ("total", entries)):
                yield session.baseline_checker.check_baseline(
                    group, name, None, inexact=marker.inexact, inexact_advice=_INEXACT_ADVICE
                )

    def _expects_counts(self) -> bool:
        """A marked class or module may contain tests that count nothing."""
        session, marks = self._session, self._item.own_markers
        if not (self._marker.within or self._marker.baseline):
            return False
        own_arguments = {name for mark in marks if mark.name == "tokvcr" for name in mark.kwargs}
        return bool(own_arguments & {"within", "baseline"}) or bool(
            self._marker.baseline and session.baseline_checker.read_baseline((session.scope.test, "total"))
        )

    def _check_tracked(self) -> Iterator[str | None]:
        if not self._is_tracked:
            return
        session = self._session
        if entries := measure_tracked(session, self._requests) if self._requests else []:
            yield self._check_within(entries)
            yield session.baseline_checker.check_tracked(entries)
        elif not any(isinstance(request, CountEntry) for request in self._requests):
            yield from check_unused_baseline(session)

    def _check_within(self, entries: list[CountEntry]) -> str | None:
        if not (budget := self._marker.within):
            return None
        failures = (check_budget(self._session, entry, budget) for entry in _sort_by_size(entries))
        return next(filter(None, failures), None)


def _sort_by_size(entries: list[CountEntry]) -> list[CountEntry]:
    return sorted(entries, key=lambda entry: (entry.measurement.tokens, entry.measurement.key), reverse=True)
