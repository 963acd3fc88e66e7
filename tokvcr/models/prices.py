"""Computes the price of calls, in USD."""

from decimal import Context, Decimal, localcontext

from tokvcr.config.settings import Settings
from tokvcr.manifests import MANIFESTS
from tokvcr.models.catalog import Rate, Rates, get_listed_rates
from tokvcr.models.overrides import get_overrides
from tokvcr.models.specs import get_model_spec

# The application under test may have lowered the precision of its own context.
_DECIMAL_CONTEXT = Context(prec=28)
_US_PRICE_MULTIPLIERS = dict(item for manifest in MANIFESTS for item in manifest.us_price_multipliers.items())
_BACKENDS_WITHOUT_GEO = {
    backend for manifest in MANIFESTS if not manifest.us_price_multipliers for backend in manifest.backends
}
_ONE_HOUR_WRITE_MULTIPLIER = 2


def get_rates(name: str, backend: str, settings: Settings | None) -> Rates:
    model, overrides = get_overrides(name, settings)
    configured = {
        field: Rate(price) for field in Rates._fields if (price := getattr(overrides, field)) is not None
    }
    return get_listed_rates(model, backend)._replace(**configured)


def compute_price(
    model: str,
    backend: str,
    settings: Settings | None,
    input_tokens: int,
    *,
    calls: int = 1,
    output_tokens: int = 0,
    cached_share: float = 0.0,
    cache_writes: int = 1,
    read_tokens: int = 0,
    write_tokens: int = 0,
    cache_ttl: str = "5m",
    inference_geo: str = "global",
    speed: str = "standard",
) -> Decimal | None:
    """Return the price of `calls` calls, or `None` if it needs a price that is not known.

    `cached_share` of each call's input is a prefix that `cache_writes` calls write and the others read.
    Of the remaining input, every call reads `read_tokens` from the cache and writes `write_tokens` to it.
    """
    _check_counts(
        input_tokens=input_tokens, calls=calls, output_tokens=output_tokens, cache_writes=cache_writes
    )
    if type(cached_share) not in (int, float, Decimal) or not 0 <= float(cached_share) <= 1:
        raise ValueError(f"cached_share must be a number from 0 to 1, not {cached_share!r}.")
    if cache_writes > max(calls, 1):
        raise ValueError(f"cache_writes ({cache_writes}) cannot be more than calls ({calls}).")
    if cache_ttl not in ("5m", "1h"):
        raise ValueError(f"cache_ttl must be '5m' or '1h', not {cache_ttl!r}.")
    if inference_geo not in ("global", "us"):
        raise ValueError(f"inference_geo must be 'global' or 'us', not {inference_geo!r}.")
    if inference_geo == "us" and backend in _BACKENDS_WITHOUT_GEO:
        raise ValueError(f"inference_geo='us' has no price on the {backend} backend. Remove inference_geo.")

    speed_multiplier = _get_fast_multiplier(model, settings) if speed == "fast" else 1
    if speed_multiplier is None:
        return None
    rates = get_rates(model, backend, settings)
    writes = min(cache_writes, calls)
    with localcontext(_DECIMAL_CONTEXT):
        prefix = int(input_tokens) * Decimal(str(cached_share))
        written, total = prefix * writes + write_tokens * calls, Decimal(0)
        for rate, tokens in (
            (rates.input_price, (input_tokens - prefix - read_tokens - write_tokens) * calls),
            (rates.input_price, written * _ONE_HOUR_WRITE_MULTIPLIER)
            if cache_ttl == "1h"
            else (rates.cache_write_price, written),
            (rates.cache_read_price, prefix * (calls - writes) + read_tokens * calls),
            (rates.output_price, Decimal(output_tokens * calls)),
        ):
            if tokens:
                if rate is None:
                    return None
                total += rate.get_price(input_tokens) * tokens
        if inference_geo == "us":
            total *= Decimal(_US_PRICE_MULTIPLIERS.get(backend, 1))
        return total * speed_multiplier / 1_000_000


def compute_price_per_thousand(rate: Rate, input_tokens: int) -> Decimal:
    """A faster `compute_price(..., calls=1000)`, for a known input `rate` and no other option."""
    return _DECIMAL_CONTEXT.multiply(rate.get_price(input_tokens), input_tokens).scaleb(-3, _DECIMAL_CONTEXT)


def _get_fast_multiplier(name: str, settings: Settings | None) -> int | None:
    """Where no multiplier is listed, prices from the `models` setting are taken as the fast-mode prices."""
    model, overrides = get_overrides(name, settings)
    return get_model_spec(model).fast_price_multiplier or (None if overrides.input_price is None else 1)


def _check_counts(**counts: object) -> None:
    for name, value in counts.items():
        if isinstance(value, bool) or not isinstance(value, int) or value < 0:
            raise ValueError(f"{name} must be a non-negative integer, not {value!r}.")
