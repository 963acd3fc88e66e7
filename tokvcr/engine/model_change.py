"""Measures a counted request on another model."""

from msgspec.structs import replace

from tokvcr.core.registry import get_backend, get_provider
from tokvcr.core.request import CountRequest
from tokvcr.engine.context import Scope
from tokvcr.engine.counter import Counter
from tokvcr.engine.measurement import Measurement
from tokvcr.engine.session import Session
from tokvcr.errors import RequestError
from tokvcr.models.vendors import find_provider_change


def measure_on_model(
    session: Session,
    parent: Measurement,
    model: str,
    scope: Scope | None = None,
    *,
    expects_rejection: bool = False,
) -> Measurement:
    if not isinstance(model, str) or not model.strip():
        raise RequestError(f"model={model!r} is not a model name. Pass a non-empty string.")
    settings, counter = session.settings, Counter.derive_from(session, parent, scope)
    is_offline = parent.source == "estimate" and not (parent.fallback or parent.request_id)
    if not is_offline and (message := find_provider_change(settings, parent.backend, parent.model, model)):
        raise RequestError(message)
    # An alias from the `models` setting is kept as written.
    if settings.resolve_model(model) == model:
        model = get_backend(parent.route).format_model_id(model, parent.model)
    request = replace(parent.load_original_request(), backend=parent.route, model=model)
    provider = get_provider(parent.route)
    request, notes = provider.adapt_request(request, settings.resolve_model(model), parent.max_tokens)
    if parent.source == "estimate" and not parent.fallback:
        measurement = replace(_estimate_on_model(counter, parent, request), max_tokens=parent.max_tokens)
    else:
        measurement = counter.measure(
            request,
            prepare=parent.prepared,
            # Compared with an exact count, a fallback would report a rejection as a change in tokens.
            fallback=not parent.is_exact and parent.fallback,
            max_tokens=parent.max_tokens,
            expects_rejection=expects_rejection,
        )
    return replace(measurement, notes=tuple(notes), generation_options=parent.generation_options)


def _estimate_on_model(counter: Counter, parent: Measurement, request: CountRequest) -> Measurement:
    """An anchored estimate is scaled, so that its correction does not look like a change in tokens."""
    if not parent.request_id:
        return counter.estimate_request(request)
    provider, settings = get_provider(parent.route), counter.session.settings
    before, after = (
        sum(provider.estimate_known_parts(settings.resolve_model(model), body)[0].values())
        for model, body in ((parent.model, parent.load_request().body), (request.model, request.body))
    )
    return counter.estimate_request(request, max(round(parent.tokens * after / max(before, 1)), 1))
