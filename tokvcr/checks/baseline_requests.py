"""Compares two baselines request by request, so that an estimate's error applies only where it must."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tokvcr.storage.records import Baseline, RequestCount

# An exact count may exceed an accepted estimate by its error plus this share of it.
_ACCEPTED_ESTIMATE_MARGIN = 0.02
# The most that counts as that error, which has no bound for a server tool or another model.
_MAX_ERROR_SHARE = 0.25
_MAX_ERROR_FLOOR = 20

type RequestPair = tuple[RequestCount, RequestCount]


class RequestChanges(NamedTuple):
    """`unchanged` has (old, new) pairs. An edited request is in both `removed` and `added`."""

    unchanged: list[RequestPair]
    removed: list[RequestCount]
    added: list[RequestCount]

    @property
    def is_estimated(self) -> bool:
        """Whether the difference between `removed` and `added` depends on an estimate."""
        return bool(self.added) and any(item.is_estimate for item in (*self.removed, *self.added))

    @property
    def error(self) -> int:
        """The error bound of `growth`. A new estimate is relative to the old count, so errors do not add."""
        if not self.is_estimated:
            return 0
        estimates = [item for item in self.added if item.is_estimate] or self.removed
        return sum(item.error for item in estimates)

    @property
    def growth(self) -> int:
        """The change in tokens. An unchanged request adds to it only if it has two normalized counts."""
        recounts = [pair for pair in self.unchanged if all(item.normalized_tokens for item in pair)]
        return compute_growth(self.removed, self.added) + compute_pair_growth(recounts)

    @property
    def may_hide_growth(self) -> bool:
        """Whether the text is longer, where masked values or an old estimate could hide that in `growth`."""
        changed = [*self.removed, *self.added]
        if not all(item.text_size for item in changed):
            return False
        if sum(item.text_size for item in self.added) <= sum(item.text_size for item in self.removed):
            return False
        if self.is_estimated:
            return any(item.is_estimate for item in self.removed)
        return not _is_normalized(changed)

    @property
    def has_uncounted_change(self) -> bool:
        """Whether a request changed in a way that its fixture cannot show."""
        removed_keys = {item.key for item in self.removed}
        return any(item.is_lossy and item.key in removed_keys for item in self.added)

    @property
    def resolved_estimates(self) -> list[RequestPair]:
        """The unchanged requests whose estimate has been replaced by an exact count."""
        return [(old, new) for old, new in self.unchanged if old.is_estimate and not new.is_estimate]

    @property
    def underestimates(self) -> list[RequestPair]:
        """The resolved estimates whose exact count is well above what was accepted."""
        return [
            (old, new)
            for old, new in self.resolved_estimates
            if compute_growth([old], [new]) > _compute_margin(old)
        ]

    @property
    def has_new_estimate(self) -> bool:
        """Whether an estimate stands where the old baseline has an exact count or another request."""
        return any(item.is_estimate for item in self.added) or any(
            new.is_estimate and not old.is_estimate for old, new in self.unchanged
        )

    def find_grown_request(self, allowance: int) -> tuple[int, int] | None:
        """Pair the changed requests by size. Return the counts of the pair that grew most, if any did."""
        is_normalized = _is_normalized([*self.removed, *self.added])
        before, after = (
            sorted((_get_tokens(item, is_normalized) for item in side), reverse=True)
            for side in (self.removed, self.added)
        )
        pairs = (pair for pair in zip(before, after, strict=False) if pair[1] - pair[0] > allowance)
        return max(pairs, key=lambda pair: pair[1] - pair[0], default=None)


def match_requests(old: Baseline, new: Baseline) -> RequestChanges:
    """Match requests by id, one to one: a request that is sent once more is an added one."""
    candidates = defaultdict(list)
    for item in _list_requests(old):
        candidates[item.id].append(item)
    unchanged, added = [], []
    for item in _list_requests(new):
        if candidates[item.id]:
            unchanged.append((candidates[item.id].pop(0), item))
        else:
            added.append(item)
    return RequestChanges(unchanged, [item for items in candidates.values() for item in items], added)


def compute_growth(before: Sequence[RequestCount], after: Sequence[RequestCount]) -> int:
    is_normalized = _is_normalized([*before, *after])
    old, new = (sum(_get_tokens(item, is_normalized) for item in side) for side in (before, after))
    return new - old


def compute_pair_growth(pairs: Sequence[RequestPair]) -> int:
    return sum(compute_growth([old], [new]) for old, new in pairs)


def _compute_margin(estimate: RequestCount) -> float:
    max_error = max(estimate.tokens * _MAX_ERROR_SHARE, _MAX_ERROR_FLOOR)
    return (
        min(estimate.error + estimate.anchor_error, max_error) + estimate.tokens * _ACCEPTED_ESTIMATE_MARGIN
    )


def _list_requests(baseline: Baseline) -> list[RequestCount]:
    # A baseline that lists no requests is treated as one exact request.
    return baseline.requests or [
        RequestCount(" ".join(baseline.keys), baseline.tokens, baseline.text_size, baseline.normalized_tokens)
    ]


def _is_normalized(requests: Sequence[RequestCount]) -> bool:
    # An estimate has no normalized count: it is anchored on a count as sent.
    return all(item.normalized_tokens for item in requests)


def _get_tokens(request: RequestCount, is_normalized: bool) -> int:
    return (is_normalized and request.normalized_tokens) or request.tokens
