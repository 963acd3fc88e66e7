"""Compares a refreshed fixture with the stored one."""

from typing import NamedTuple

from tokvcr.storage.comparable import ComparableCount, compare_counts
from tokvcr.storage.fixture import Fixture


class Drift(NamedTuple):
    """A count is `None` for an API error. `rewritten` is false for a difference within `allowance`."""

    before: int | None
    after: int | None
    allowance: int = 0
    rewritten: bool = True


def find_drift(previous: Fixture, fresh: Fixture) -> Drift | None:
    as_sent = Drift(previous.input_tokens, fresh.input_tokens)
    if previous.input_tokens is None or fresh.input_tokens is None:
        return as_sent if _get_outcome(previous) != _get_outcome(fresh) else None
    comparison = compare_counts(ComparableCount.from_fixture(previous), ComparableCount.from_fixture(fresh))
    if comparison.differs:
        return Drift(*comparison)
    if previous.input_tokens != fresh.input_tokens and previous.masked == fresh.masked:
        return as_sent
    if comparison.before == comparison.after or is_improvement(previous, fresh):
        return None
    return Drift(*comparison, rewritten=False)


def is_improvement(previous: Fixture, fresh: Fixture) -> bool:
    """Return whether `fresh` should replace `previous` even without drift."""
    return (
        previous.version < fresh.version
        or (previous.normalized_tokens is None and fresh.normalized_tokens is not None)
        or (previous.endpoint, fresh.endpoint) == ("custom", "provider")
    )


def _get_outcome(fixture: Fixture) -> object:
    # The message of an API error may change while its status does not.
    return fixture.input_tokens, fixture.resolves_to, fixture.error and fixture.error.status
