"""Whether a request's prefix is long enough to be cached, and the hit rate of a sequence of requests."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from tokvcr.budget import Tolerance
from tokvcr.checks.cache_simulator import get_cache_minimum, simulate_cache
from tokvcr.checks.limits import describe_missing_setting, format_tokens, get_model_info
from tokvcr.checks.prefixes import find_cache_loss, find_prefixes, load_cache_prompt
from tokvcr.checks.protocols import PartCounter
from tokvcr.config.settings import Settings
from tokvcr.core.caching import CachePrefix
from tokvcr.core.registry import get_caching
from tokvcr.engine.measurement import Measurement
from tokvcr.text.numbers import format_percentage


def check_cacheable(counter: PartCounter, settings: Settings, measurement: Measurement) -> str | None:
    caching, prefixes = get_caching(measurement.request.envelope.api), find_prefixes(measurement)
    if not prefixes:
        return f"The request has no cache breakpoint. {caching.cache_breakpoint_hint}"
    if error := load_cache_prompt(measurement, settings).error:
        return error
    usage = measurement.usage if measurement.source == "usage" else None
    if usage and usage.cached and len(prefixes) == 1:
        return None
    info = get_model_info(settings, measurement)
    if info.cache_minimum is None:
        return describe_missing_setting(measurement, "cache minimum", "cache_minimum")
    reason = f"under the minimum of {info.cache_minimum:,} for {info.name}. It would silently not be cached."
    if measurement.tokens < info.cache_minimum:
        return f"The whole request is {format_tokens(measurement)}, so its prefix is {reason}"
    if usage and not usage.cached:
        return (
            "The imported usage of this request has no cache read or write, so the service did not cache it. "
            f"The minimum prefix for {info.name} is {info.cache_minimum:,} tokens."
        )
    # Each later prefix contains the first.
    if (tokens := count_prefix(counter, measurement, prefixes[0])) < info.cache_minimum:
        size = f"{tokens:,} tokens{'' if measurement.has_exact_parts else ' (estimated)'}"
        return (
            f"The prefix that ends at {prefixes[0].location} is {size}, {reason} Move the breakpoint later."
        )
    return None


def count_prefix(counter: PartCounter, measurement: Measurement, prefix: CachePrefix) -> int:
    usage = measurement.usage if measurement.source == "usage" else None
    if usage and usage.cached and prefix == find_prefixes(measurement)[-1]:
        return usage.cached
    request, count_batch = measurement.load_request(), counter.create_batch_counter(measurement)
    return get_caching(request.api).count_cache_prefix(request, prefix, measurement.tokens, count_batch)


def check_hit_rate(settings: Settings, measurements: Sequence[Measurement], minimum: str) -> str | None:
    share = _parse_rate(minimum)
    for measurement in measurements:
        get_caching(measurement.request.envelope.api)  # Raises for a format without prompt caching.
        if get_cache_minimum(measurement.model, settings) is None:
            return describe_missing_setting(measurement, "cache minimum", "cache_minimum")
    results = simulate_cache(settings, measurements)
    read_tokens, write_tokens, uncached_tokens, _ = map(sum, zip(*results, strict=True))
    total = read_tokens + write_tokens + uncached_tokens
    if read_tokens >= share * total:
        return None
    lines = [
        f"The cache hit rate is {format_percentage(read_tokens, total)}, under the minimum of {minimum}: "
        f"{read_tokens:,} tokens read, {write_tokens:,} written and {uncached_tokens:,} uncached."
    ]
    for number, (previous, current) in enumerate(pairwise(measurements), start=2):
        if loss := find_cache_loss(previous, current, settings):
            return "\n".join((*lines, f"Request {number}, after request {number - 1}: {loss}"))
    if not write_tokens:
        lines.append("No request wrote to the cache. assert_cacheable() on a request gives the cause.")
    return "\n".join(lines)


def _parse_rate(minimum: str) -> Fraction:
    try:
        share = Tolerance.parse(minimum).share
    except ValueError:
        share = None
    if share is None or share > 1:
        raise ValueError(f'minimum={minimum!r} is not a hit rate. Pass a string from "0%" to "100%".')
    return Fraction(share)
