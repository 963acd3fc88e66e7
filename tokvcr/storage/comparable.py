"""Selects the two numbers to compare, so that masked values neither hide growth nor look like it."""

from collections.abc import Mapping
from typing import NamedTuple

from tokvcr.normalization.allowance import MaskSummary, compute_allowance
from tokvcr.storage.fixture import Fixture


class ComparableCount(NamedTuple):
    """One count, or a total of several. `tokens` is the count as sent. `text_size` is 0 in format 1."""

    tokens: int
    normalized_tokens: int | None
    text_size: int
    masked: Mapping[str, MaskSummary]

    @classmethod
    def from_fixture(cls, fixture: Fixture) -> ComparableCount:
        return cls(fixture.input_tokens or 0, fixture.normalized_tokens, fixture.text_size, fixture.masked)

    @property
    def exact_tokens(self) -> int | None:
        """The count that depends on no masked value, if there is one."""
        if self.normalized_tokens is not None:
            return self.normalized_tokens
        # Format 1 masked fewer kinds, so an empty `masked` does not show that there is nothing to normalize.
        return self.tokens if self.text_size and not self.masked else None


class Comparison(NamedTuple):
    before: int
    after: int
    allowance: int = 0

    @property
    def differs(self) -> bool:
        return abs(self.after - self.before) > self.allowance


def compare_counts(old: ComparableCount, new: ComparableCount) -> Comparison:
    if old.exact_tokens is not None and new.exact_tokens is not None:
        return Comparison(old.exact_tokens, new.exact_tokens)
    return Comparison(old.tokens, new.tokens, compute_allowance(old.masked, new.masked))
