"""The price of requests, in USD."""

from collections.abc import Sequence
from decimal import Context, Decimal, localcontext

from tokvcr.checks.cache_simulator import CacheResult, CacheSimulator
from tokvcr.checks.limits import describe_missing_setting
from tokvcr.config.settings import Settings
from tokvcr.core.registry import get_format
from tokvcr.core.request import TokenUsage
from tokvcr.engine.measurement import Measurement

# The application under test may have lowered the precision of its own context.
_DECIMAL_CONTEXT = Context(prec=28)


def compute_cost(
    settings: Settings,
    measurement: Measurement,
    *,
    calls: int,
    output_tokens: int = 0,
    cached_share: float = 0.0,
    cache_writes: int = 1,
    inference_geo: str | None = None,
    cache_ttl: str | None = None,
    usage: TokenUsage | None = None,
) -> Decimal:
    """Return the price of `calls` calls. `usage` supplies the cache reads and writes of each call."""
    __tracebackhide__ = True
    from tokvcr.models.prices import compute_price

    request, usage = measurement.load_request(), usage or TokenUsage(0)
    request_format = get_format(request.api)
    caching = request_format.caching
    if cache_ttl not in (None, "5m") and not caching:
        raise ValueError(
            f"cache_ttl={cache_ttl!r} has no price on the {measurement.backend} backend. Remove cache_ttl."
        )
    speed = request_format.get_generation_options(request).get("speed") or "standard"
    price = compute_price(
        measurement.model,
        measurement.backend,
        settings,
        max(measurement.tokens, usage.cached),
        calls=calls,
        output_tokens=output_tokens,
        cached_share=cached_share,
        cache_writes=cache_writes,
        read_tokens=usage.cache_read,
        write_tokens=usage.cache_write,
        cache_ttl=cache_ttl or (caching.get_cache_ttl(request.body) if caching else "5m"),
        inference_geo=inference_geo or measurement.generation_options.get("inference_geo", "global"),
        speed=speed,
    )
    if price is None:
        cache_fields = ("cache_write_price", "cache_read_price") if cached_share or usage.cached else ()
        label = "fast-mode price" if speed == "fast" else "price"
        raise AssertionError(
            describe_missing_setting(measurement, label, "input_price", "output_price", *cache_fields)
        )
    return price


def list_cache_results(settings: Settings, measurements: Sequence[Measurement]) -> list[CacheResult]:
    """Simulate the cache. In a format without breakpoints, only recorded usage shows what was cached."""
    simulator, results = CacheSimulator(), []
    for measurement in measurements:
        if get_format(measurement.request.envelope.api).caching:
            results.append(simulator.simulate_request(measurement, settings))
        else:
            usage = measurement.usage or TokenUsage(0)
            uncached_tokens = max(measurement.tokens - usage.cached, 0)
            results.append(CacheResult(usage.cache_read, usage.cache_write, uncached_tokens))
    return results


def compute_total_cost(
    settings: Settings, measurements: Sequence[Measurement], results: Sequence[CacheResult], calls: int = 1
) -> Decimal:
    """Return the price of `calls` runs, with the cache usage in `results` and any recorded output tokens."""
    __tracebackhide__ = True
    total = Decimal(0)
    with localcontext(_DECIMAL_CONTEXT):
        for measurement, result in zip(measurements, results, strict=True):
            output_tokens = (measurement.usage and measurement.usage.output) or 0
            one_hour_tokens = result.one_hour_write_tokens
            usage = TokenUsage(0, None, result.read_tokens, result.write_tokens - one_hour_tokens)
            total += compute_cost(
                settings, measurement, calls=calls, output_tokens=output_tokens, usage=usage, cache_ttl="5m"
            )
            if one_hour_tokens:
                # Add the surcharge for these tokens, which were priced above as uncached.
                usage = TokenUsage(0, cache_write=one_hour_tokens)
                total += compute_cost(settings, measurement, calls=calls, usage=usage, cache_ttl="1h")
                total -= compute_cost(settings, measurement, calls=calls)
    return total


def compute_optional_cost(
    settings: Settings, measurements: list[Measurement], results: list[CacheResult]
) -> float | None:
    """Return the price in USD, or `None` if a model has no known price."""
    try:
        return float(compute_total_cost(settings, measurements, results))
    except AssertionError:
        return None
