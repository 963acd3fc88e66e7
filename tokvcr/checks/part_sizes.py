"""The parts of a failing request that are largest, or that changed. Sends no request."""

from contextlib import suppress

from tokvcr.checks.protocols import PartCounter
from tokvcr.config.settings import Settings
from tokvcr.core.registry import get_provider
from tokvcr.core.request import Body, CountRequest
from tokvcr.engine.measurement import CountEntry
from tokvcr.errors import RequestError, StoreError
from tokvcr.storage.fixture import Fixture
from tokvcr.storage.request_copy import expand_placeholders, join_lines
from tokvcr.storage.store import Store

_MAX_PARTS = 5


def describe_largest_parts(counter: PartCounter, entry: CountEntry, qualifier: str = "") -> list[str]:
    parts, prefix, has_exact_parts = _find_exact_parts(counter, entry), "", entry.measurement.has_exact_parts
    if not parts:
        method = counter.get_estimate_method(entry.measurement)
        qualifier += (
            f" (estimated by {method}{'; record .breakdown() for real counts' if has_exact_parts else ''})"
        )
        try:
            parts, prefix = counter.estimate_breakdown(entry.measurement), "~"
        except RequestError:
            return ["To see where the tokens are, record .breakdown()."] if has_exact_parts else []
    rows = [(label, f"{prefix}{parts[label]:,}") for label in sorted(parts, key=lambda label: -parts[label])]
    return _format_rows(f"Largest parts{qualifier}:", rows)


def describe_changed_parts(
    counter: PartCounter, settings: Settings, store: Store, old_key: str, entry: CountEntry
) -> list[str]:
    measurement, parts = entry.measurement, _find_exact_parts(counter, entry)
    model = settings.resolve_model(measurement.model)
    with suppress(LookupError, RequestError, StoreError):
        old, new = store.read(old_key), store.read(measurement.key)
        if parts and old and old.input_tokens is not None:
            # The stored copy equals the old request, unless a value in it was masked.
            request = CountRequest(old.backend, old.model, _read_body(old), tuple(old.betas), old.api)
            if before := counter.find_recorded_breakdown(measurement, request, old.input_tokens):
                rows = [(label, f"{delta:+,}") for label, delta in _compute_deltas(before, parts)]
                return _format_rows("Parts that changed:", rows)
        provider, api = get_provider(measurement.route), measurement.request.envelope.api
        before, after = (
            provider.estimate_parts(model, expand_placeholders(_read_body(fixture), api), use_tokenizer=False)
            for fixture in (old, new)
        )
        rows = [
            (f"{label}, now {parts[label]:,} by count" if label in parts else label, f"~{delta:+,}")
            for label, delta in _compute_deltas(before, after)
        ]
        method = provider.get_estimate_method(model, use_tokenizer=False)
        return _format_rows(f"Parts that changed (estimated by {method}):", rows)
    return describe_largest_parts(counter, entry)


def _find_exact_parts(counter: PartCounter, entry: CountEntry) -> dict[str, int]:
    measurement = entry.measurement
    if not measurement.has_exact_parts:
        return {}
    request = measurement.load_request()
    return entry.breakdown or counter.find_recorded_breakdown(measurement, request, measurement.tokens) or {}


def _read_body(fixture: Fixture | None) -> Body:
    if not (copy := fixture and fixture.decode_request()):
        raise LookupError
    body: Body = join_lines(copy)
    return body


def _merge_split_parts(parts: dict[str, int], other_parts: dict[str, int]) -> dict[str, int]:
    """Sum the `NAME:N` rows of `parts` if `other_parts` has a single `NAME` row, so that they compare."""
    merged: dict[str, int] = {}
    for label, tokens in parts.items():
        name = label.partition(":")[0]
        key = name if name in other_parts else label
        merged[key] = merged.get(key, 0) + tokens
    return merged


def _compute_deltas(before: dict[str, int], after: dict[str, int]) -> list[tuple[str, int]]:
    before, after = _merge_split_parts(before, after), _merge_split_parts(after, before)
    deltas = ((label, after.get(label, 0) - before.get(label, 0)) for label in after | before)
    return sorted((row for row in deltas if row[1]), key=lambda row: -abs(row[1]))


def _format_rows(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    rows = rows[:_MAX_PARTS]
    width = max((len(number) for _, number in rows), default=0)
    return [heading, *(f"  {number:>{width}}  {label}" for label, number in rows)] if rows else []
