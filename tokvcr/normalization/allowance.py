"""The allowance: how much masked values alone can change a count that has no normalized count."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from tokvcr.text.digests import compute_digest

# The standard deviation of one value's tokens. Numeric dates have none.
_DEVIATIONS = {"uuid": 2.3, "uuid-hex": 2.3, "tool-id": 1.6, "path": 2.2, "temp-name": 1.1}
_TEXTUAL_DATE_DEVIATION = 0.5
# Allows 14 tokens for one UUID: the largest difference measured in a sample of 1,000.
_DEVIATIONS_ALLOWED = 6
# Random text has up to one token per 1.3 bytes.
_TOKENS_PER_BYTE = 0.8
# A longer value of these kinds has another format, which is real growth.
_FIXED_FORMAT_KINDS = ("date", "timestamp", "tool-id")
# "Wednesday, September 30" against "Friday, May 1".
_TEXTUAL_DATE_SIZE_RANGE = 10
_MAX_VALUE_DIGESTS = 128
_VALUE_DIGEST_LENGTH = 6


class MaskSummary(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The values of one kind in a request. `jitter` is in tokens, for other values of the same size."""

    count: int
    size: int
    jitter: int
    digest: str
    roots: list[str] = []
    # `digest` or `digest*repeats` for each of the most frequent values, space-separated. Empty in format 1.
    values: str = ""


def summarize_values(kind: str, values: list[bytes]) -> MaskSummary:
    repeats = Counter(values)
    # Different values' errors partly cancel. The errors of a repeated value add up.
    variance = sum((count * _get_deviation(kind, value)) ** 2 for value, count in repeats.items())
    jitter = math.ceil(_DEVIATIONS_ALLOWED * math.sqrt(variance))
    digests = {compute_digest(value, _VALUE_DIGEST_LENGTH): count for value, count in repeats.items()}
    return MaskSummary(
        len(values), sum(map(len, values)), jitter, _hash_values(values), values=_encode_repeats(digests)
    )


def combine_summaries(summaries: Iterable[Mapping[str, MaskSummary]]) -> dict[str, MaskSummary]:
    """Return the summary for a total of several counts."""
    by_kind: dict[str, list[MaskSummary]] = {}
    for summary in summaries:
        for kind, masked in summary.items():
            by_kind.setdefault(kind, []).append(masked)
    return {kind: _combine_group(group) for kind, group in sorted(by_kind.items())}


def drop_value_digests(masked: Mapping[str, MaskSummary]) -> dict[str, MaskSummary]:
    """Shrink a summary that `compute_allowance` will seldom read."""
    return {kind: replace(summary, values="") for kind, summary in masked.items()}


def compute_allowance(before: Mapping[str, MaskSummary], after: Mapping[str, MaskSummary]) -> int:
    """Return the tokens allowed for replaced values. Unchanged values and added values get none."""
    tokens = 0
    for kind in before.keys() & after.keys():
        old, new = before[kind], after[kind]
        if old.digest == new.digest:
            continue
        share = min(_get_changed_share(old, new), _get_changed_share(new, old))
        tokens += math.ceil(min(old.jitter, new.jitter) * share)
        if share and kind not in _FIXED_FORMAT_KINDS:
            size_change = min(old.count, new.count) * abs(old.size / old.count - new.size / new.count)
            tokens += math.ceil(size_change * _TOKENS_PER_BYTE)
    return tokens


def has_more_or_longer_values(before: Mapping[str, MaskSummary], after: Mapping[str, MaskSummary]) -> bool:
    """Return whether `after` has more values of a kind that both have, or has them in a longer format."""
    for kind in before.keys() & after.keys():
        old, new = before[kind], after[kind]
        is_textual_date = kind != "tool-id" and old.jitter and new.jitter
        max_size = old.size + (new.count * _TEXTUAL_DATE_SIZE_RANGE if is_textual_date else 0)
        if new.count > old.count or (kind in _FIXED_FORMAT_KINDS and new.size > max_size):
            return True
    return False


def _combine_group(group: list[MaskSummary]) -> MaskSummary:
    repeats: Counter[str] = Counter()
    for masked in group:
        repeats.update(_decode_repeats(masked))
    return MaskSummary(
        sum(masked.count for masked in group),
        sum(masked.size for masked in group),
        sum(masked.jitter for masked in group),
        _hash_values(sorted(masked.digest.encode() for masked in group)),
        values=_encode_repeats(repeats),
    )


def _get_changed_share(masked: MaskSummary, other: MaskSummary) -> float:
    """Return the share of `masked.jitter` due to values that `other` does not list."""
    repeats, other_repeats = _decode_repeats(masked), _decode_repeats(other)
    # An unlisted value repeats no more often than any listed one.
    unlisted = (masked.count - sum(repeats.values())) * min(repeats.values(), default=1)
    changed = sum(count**2 for digest, count in repeats.items() if digest not in other_repeats)
    return math.sqrt((changed + unlisted) / (sum(count**2 for count in repeats.values()) + unlisted))


def _encode_repeats(repeats: Mapping[str, int]) -> str:
    listed = sorted(repeats.items(), key=lambda item: (-item[1], item[0]))[:_MAX_VALUE_DIGESTS]
    return " ".join(digest if count == 1 else f"{digest}*{count}" for digest, count in listed)


def _decode_repeats(masked: MaskSummary) -> dict[str, int]:
    entries = (entry.partition("*") for entry in masked.values.split())
    return {digest: int(count) if count.isdecimal() else 1 for digest, _, count in entries}


def _get_deviation(kind: str, value: bytes) -> float:
    if kind in ("date", "timestamp"):
        return 0 if value[:4].isdigit() else _TEXTUAL_DATE_DEVIATION
    # A user's rule: scaled from a UUID, as if every character were random.
    return _DEVIATIONS.get(kind) or _DEVIATIONS["uuid"] * math.sqrt(len(value) / 36)


def _hash_values(values: list[bytes]) -> str:
    return compute_digest(b"\n".join(values), 8)
