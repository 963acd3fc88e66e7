"""The tokens of a measurement by part: from partial counts for an `api` count, and otherwise estimated."""

from contextlib import suppress

from msgspec.structs import replace

from tokvcr.core.protocols import REQUEST_OVERHEAD, BreakdownMethod
from tokvcr.core.registry import get_format, get_provider
from tokvcr.core.request import BatchCounter, CountRequest
from tokvcr.engine.concurrency import map_concurrently
from tokvcr.engine.context import Scope
from tokvcr.engine.counter import Counter
from tokvcr.engine.measurement import Measurement
from tokvcr.engine.session import Session
from tokvcr.errors import RequestError


def compute_breakdown(session: Session, measurement: Measurement) -> dict[str, int]:
    if not measurement.has_exact_parts:
        return estimate_breakdown(session, measurement)
    request, total = measurement.load_request(), measurement.tokens
    request_format = get_format(request.api)
    if not (methods := request_format.list_breakdown_methods(request.body)):
        raise RequestError(
            f"The request format {request.api!r} has no breakdown. Count each part separately."
        )
    method = methods[0]
    if not session.options.is_recording and (
        found := _replay_breakdown(session, measurement, request, total)
    ):
        _, method = found
    parts = method(request, total, create_part_counter(session, measurement))
    return request_format.restore_message_indexes(parts, measurement.load_original_request().body)


def find_recorded_breakdown(
    session: Session, measurement: Measurement, request: CountRequest, total: int
) -> dict[str, int] | None:
    """Return the breakdown of `request` if each partial count has a fixture. Records no miss."""
    found = _replay_breakdown(session, measurement, request, total)
    return found[0] if found else None


def estimate_breakdown(session: Session, measurement: Measurement) -> dict[str, int]:
    """The parts sum to `measurement.tokens`, unless it is from the count endpoint."""
    total = measurement.tokens
    parts, unknown_counts = _estimate_known_parts(session, measurement, measurement.load_request())
    if (known_tokens := sum(parts.values())) > total and not measurement.has_exact_parts:
        parts = {label: tokens * total // known_tokens for label, tokens in parts.items()}
    unknown_size = _compute_unknown_size(total, parts, unknown_counts)
    parts = {label: tokens + unknown_size * unknown_counts[label] for label, tokens in parts.items()}
    if not measurement.has_exact_parts:
        parts[REQUEST_OVERHEAD] += total - sum(parts.values())
    return parts


def get_estimate_method(session: Session, measurement: Measurement) -> str:
    """Return the name of the method that estimates `measurement` or its parts."""
    return get_provider(measurement.route).get_estimate_method(
        _get_model(session, measurement), use_tokenizer=_uses_tokenizer(measurement)
    )


def create_part_counter(
    session: Session, measurement: Measurement, scope: Scope | None = None
) -> BatchCounter:
    """The result counts partial requests if `measurement.has_exact_parts`, else estimates them."""
    counter = Counter.derive_from(session, measurement, scope)
    if measurement.recorded and session.options.is_recording:
        # The parts of a new request are recorded as this machine masks them, with no slow search first.
        counter = replace(counter, path_roots=measurement.path_roots._replace(tries_other_machines=False))

    def count_batch(requests: list[CountRequest]) -> list[int]:
        if not session.options.is_recording:
            return list(map(counter.count_tokens, requests))
        # Two threads must not record the same request.
        bodies = [repr(request.body) for request in requests]
        distinct = dict(zip(bodies, requests, strict=True))
        counts = map_concurrently(counter.count_tokens, list(distinct.values()), enabled=True)
        return list(map(dict(zip(distinct, counts, strict=True)).__getitem__, bodies))

    def estimate_batch(requests: list[CountRequest]) -> list[int]:
        full, *partials = (
            _estimate_known_parts(session, measurement, request)
            for request in (measurement.load_request(), *requests)
        )
        unknown_size = _compute_unknown_size(measurement.tokens, *full)
        return [sum(parts.values()) + unknown_size * sum(unknown.values()) for parts, unknown in partials]

    return count_batch if measurement.has_exact_parts else estimate_batch


def _replay_breakdown(
    session: Session, measurement: Measurement, request: CountRequest, total: int
) -> tuple[dict[str, int], BreakdownMethod] | None:
    """Return the recorded parts, and the method with which they were recorded."""

    def read_batch(requests: list[CountRequest]) -> list[int]:
        counts = []
        for partial in requests:
            fixture = session.recorder.find(partial, measurement.path_roots).fixture
            if fixture is None or fixture.input_tokens is None:
                raise LookupError
            counts.append(fixture.input_tokens)
        return counts

    for method in get_format(request.api).list_breakdown_methods(request.body):
        with suppress(LookupError):
            return method(request, total, read_batch), method
    return None


def _estimate_known_parts(
    session: Session, measurement: Measurement, request: CountRequest
) -> tuple[dict[str, int], dict[str, int]]:
    return get_provider(measurement.route).estimate_known_parts(
        _get_model(session, measurement), request.body, use_tokenizer=_uses_tokenizer(measurement)
    )


def _get_model(session: Session, measurement: Measurement) -> str:
    # A fallback count is in the tokens of the model that generated.
    fixture = measurement.fixture if measurement.source == "fallback" else None
    return session.effective_settings.resolve_model((fixture or measurement).model)


def _uses_tokenizer(measurement: Measurement) -> bool:
    is_anchored = measurement.source == "estimate" and bool(measurement.key)
    return not (measurement.has_exact_parts or is_anchored)


def _compute_unknown_size(total: int, parts: dict[str, int], unknown_counts: dict[str, int]) -> int:
    """Divide the tokens that `parts` leaves of `total` evenly among the items of unknown size."""
    return max(total - sum(parts.values()), 0) // max(sum(unknown_counts.values()), 1)
