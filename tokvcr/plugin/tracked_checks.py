"""Measures the tracked requests of a test whose body has passed, and checks their baseline."""

from collections.abc import Iterator

from tokvcr.core.registry import get_backend
from tokvcr.engine.adoption import add_note, is_configured
from tokvcr.engine.context import Scope
from tokvcr.engine.counter import Counter
from tokvcr.engine.exchange import register_count
from tokvcr.engine.measurement import CountEntry, Measurement
from tokvcr.engine.session import Session
from tokvcr.engine.tracked_request import TrackedRequest
from tokvcr.engine.tracking import INVALID_REQUEST_REASON, report_untracked
from tokvcr.errors import RecordingError, RequestError
from tokvcr.storage.records import TRACKED_NAME


def measure_tracked(session: Session, requests: list[TrackedRequest | CountEntry]) -> list[CountEntry]:
    """Return the entries of `requests`, except those that another baseline of the test includes."""
    scope = session.scope
    entries = _exclude_baselined(scope, [request for request in requests if isinstance(request, CountEntry)])
    generations, anchor_keys = [], session.baseline_checker.get_anchor_keys()
    for request in requests:
        if isinstance(request, CountEntry):
            generations.append(request)
        elif measurement := _measure(
            session, request, anchor_keys, may_record=not request.config.third_party_host
        ):
            if request.is_counted:
                entry = CountEntry(measurement)
                entries += _exclude_baselined(scope, [entry])
            else:
                entry = register_count(session, scope, measurement)
                entries.append(entry)
            generations.append(entry)
    scope.generations = generations
    return entries


def check_unused_baseline(session: Session) -> Iterator[str]:
    """For a test with no tracked request. Its baseline, if any, still applies when it next sends one."""
    scope = session.scope
    if session.options.accept or not session.baseline_checker.read_baseline((scope.test, TRACKED_NAME)):
        return
    if scope.untracked:
        yield (
            f"The test has a tracked baseline, but none of its requests can be checked against it: "
            f"{'; '.join(sorted(scope.untracked))}.\n"
            "Send the request from the test or a function-scoped fixture, "
            "or delete the baseline with pytest --tokvcr-accept --tokvcr-prune."
        )
    else:
        session.results.tests_without_requests.add(scope.test)


def _measure(
    session: Session, tracked: TrackedRequest, anchor_keys: list[str], *, may_record: bool
) -> Measurement | None:
    """Return `None` for an invalid request, which a test may send to see how its application fails."""
    scope = session.scope
    problem_count, failure_count = len(scope.problems), session.failure_count
    counter = Counter(
        session, scope, tracked.config, tracked.path_roots, may_record=may_record, allows_conversion=False
    )
    request = tracked.request.load()
    try:
        return counter.measure_generation(
            request, max_tokens=tracked.max_tokens, on_miss="estimate", anchor_keys=anchor_keys
        )
    except RequestError:
        del scope.problems[problem_count:]
        report_untracked(session, INVALID_REQUEST_REASON)
        return None
    except RecordingError:
        # The project may have no credentials for a provider that it only generates with.
        if not may_record or is_configured(session, request.backend):
            raise
        del scope.problems[problem_count:]
        session.failure_count = failure_count
        hint = get_backend(request.backend).credentials_hint
        add_note(session, f"Tracked requests to {request.backend} were not recorded. Recording needs {hint}.")
        return _measure(session, tracked, anchor_keys, may_record=False)


def _exclude_baselined(scope: Scope, entries: list[CountEntry]) -> list[CountEntry]:
    for row in scope.baselines.values():
        included = [entry for entry in entries if entry.measurement.key in row.keys]
        # `keys` has no duplicates, so only the total shows whether `row` includes a repeated request.
        if sum(entry.measurement.tokens for entry in included) <= (row.after or 0):
            entries = [entry for entry in entries if entry not in included]
    return entries
