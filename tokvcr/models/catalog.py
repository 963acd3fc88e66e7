"""Context windows and list prices from the table bundled with genai-prices.

Its own lookup matches by prefix, which would give an unknown model the values of a similarly named one.
Here a canonical name must equal that of an entry.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from statistics import mode
from typing import TYPE_CHECKING, NamedTuple

from tokvcr.filesystem import use_real_filesystem
from tokvcr.manifests import MANIFESTS, MODEL_PREFIXES
from tokvcr.models.names import canonicalize_name, get_profile_prefix, is_bedrock_id, strip_prefix
from tokvcr.models.specs import get_model_spec

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo, TieredPrices

_PRICE_SOURCES = {name: source for manifest in MANIFESTS for name, source in manifest.price_sources.items()}
# The genai-prices provider of each vendor: that of its first backend.
_VENDORS = (
    *(_PRICE_SOURCES.get(manifest.backends[0], manifest.vendor) for manifest in MANIFESTS),
    "deepseek",
)
# Any other name may be a deployment name that coincides with a model id in the table.
_OTHER_FAMILY_PATTERN = re.compile(r"gemini|gemma|qwen|qwq|deepseek|(?:chat)?gpt|o\d(?:-|$)")
# Selects the newest listed price, outside off-peak hours. Tests often freeze the real clock.
_PRICE_TIME = datetime(9000, 1, 1, 2, tzinfo=UTC)


class Rate(NamedTuple):
    """USD per million tokens. A call above a tier's threshold pays that tier's price for every token."""

    base: Decimal
    tiers: tuple[tuple[int, Decimal], ...] = ()

    def get_price(self, input_tokens: int) -> Decimal:
        for threshold, price in reversed(self.tiers):
            if input_tokens > threshold:
                return price
        return self.base


class Rates(NamedTuple):
    input_price: Rate | None = None
    output_price: Rate | None = None
    cache_write_price: Rate | None = None
    cache_read_price: Rate | None = None


@lru_cache(maxsize=1024)
def get_listed_window(model: str, backend: str) -> int | None:
    for entry in _find_entries(model, (_get_price_source(model, backend), *_VENDORS)):
        if entry.context_window:
            return entry.context_window
    if not _OTHER_FAMILY_PATTERN.match(canonicalize_name(model)):
        return None
    # The window of an open-weight model depends on its host, so use the most common value.
    windows = [
        entry.context_window for entry in _find_entries(model, tuple(_load_entries())) if entry.context_window
    ]
    return mode(windows) if windows else None


@lru_cache(maxsize=1024)
def get_listed_rates(model: str, backend: str) -> Rates:
    source = _get_price_source(model, backend)
    # Bedrock sets its own prices; the other clouds charge the vendor's unless they list one.
    entry = next(_find_entries(model, (source,) if source.startswith("aws") else (source, *_VENDORS)), None)
    if entry is None:
        return Rates()
    price_date = get_model_spec(model).price_dates.get(backend, _PRICE_TIME)
    prices = entry.get_prices(datetime.combine(price_date, _PRICE_TIME.timetz()))
    # If only cache reads have a price, cache writes cost the input price.
    write = prices.cache_write_mtok or (prices.input_mtok if prices.cache_read_mtok else None)
    return Rates(*map(_to_rate, (prices.input_mtok, prices.output_mtok, write, prices.cache_read_mtok)))


def _to_rate(price: Decimal | TieredPrices | None) -> Rate | None:
    if price is None:
        return None
    if isinstance(price, Decimal):
        return Rate(price)
    return Rate(price.base, tuple((tier.start, tier.price) for tier in price.tiers))


def _get_price_source(model: str, backend: str) -> str:
    source = "aws" if is_bedrock_id(model) else _PRICE_SOURCES.get(backend, "")
    return "aws-global" if get_profile_prefix(model) == "global" else source


def _find_entries(model: str, providers: tuple[str, ...]) -> Iterator[ModelInfo]:
    name = canonicalize_name(model)
    if not (name.startswith(MODEL_PREFIXES) or _OTHER_FAMILY_PATTERN.match(name)):
        return
    for provider in providers:
        entries = _index_entries(provider)
        # A dated snapshot may have an entry of its own.
        if entry := entries.get(strip_prefix(model)) or entries.get(name):
            yield entry


@cache
@use_real_filesystem()
def _load_entries() -> dict[str, list[ModelInfo]]:
    from genai_prices.data import providers

    entries: dict[str, list[ModelInfo]] = {}
    for provider in providers:
        for entry in provider.models:
            scope = f"{provider.id}-global" if entry.id.startswith("global.") else provider.id
            entries.setdefault(scope, []).append(entry)
    return entries


@cache
@use_real_filesystem()
def _index_entries(provider: str) -> dict[str, ModelInfo]:
    index: dict[str, ModelInfo] = {}
    for normalize in (strip_prefix, canonicalize_name):
        for entry in _load_entries().get(provider, ()):
            for name in (entry.id.removeprefix("regional."), *_list_exact_names(entry.match)):
                # Normalizing drops the prefix, which would give a base model the fine-tuned price.
                if not name.startswith("ft:"):
                    index.setdefault(normalize(name), entry)
    return index


def _list_exact_names(match: MatchLogic) -> Iterator[str]:
    if name := getattr(match, "equals", None):
        yield name
    for clause in getattr(match, "or_", ()):
        yield from _list_exact_names(clause)
