from decimal import Decimal, localcontext
from pathlib import Path
from random import Random

import genai_prices
import pytest
import time_machine
from genai_prices.data import providers
from genai_prices.types import ClauseEquals, ClauseOr, ModelPrice, TieredPrices

from tokvcr.config.settings import ModelSetting, Settings
from tokvcr.manifests import MANIFESTS
from tokvcr.models import catalog
from tokvcr.models.names import find_vendor
from tokvcr.models.prices import compute_price, compute_price_per_thousand, get_rates
from tokvcr.models.specs import load_model_specs
from tokvcr.providers.anthropic.model_ids import format_model_id

SONNET = "claude-sonnet-4-6"


def build_settings(**models):
    return Settings(Path(), Path(), models=models)


@pytest.mark.parametrize(
    ("model", "backend", "price"),
    [
        (SONNET, "direct", "0.003"),
        (SONNET, "foundry", "0.003"),
        ("claude-haiku-4-5@20251001", "vertex", "0.001"),
        (f"global.anthropic.{SONNET}", "bedrock", "0.003"),
        (f"us.anthropic.{SONNET}", "bedrock", "0.0033"),
        (f"us.anthropic.{SONNET}", "direct", "0.0033"),
        (f"arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.{SONNET}", "bedrock", "0.003"),
        ("anthropic.claude-haiku-4-5", "mantle", "0.0011"),
    ],
)
def test_the_id_is_priced_as_written(model, backend, price):
    assert compute_price(model, backend, None, 1000) == Decimal(price)


@pytest.mark.parametrize(
    ("backend", "template", "provider"),
    [
        ("direct", "", "anthropic"),
        ("vertex", "", "google"),
        ("bedrock", "us.anthropic.x", "aws"),
        ("bedrock", "global.anthropic.x", "aws"),
    ],
)
def test_prices_agree_with_genai_prices(backend, template, provider):
    usage = genai_prices.Usage(input_tokens=150_000, output_tokens=500)
    ids = [
        format_model_id(name, backend, template) for name in load_model_specs() if name.startswith("claude")
    ]
    priced = {
        model_id: price
        for model_id in ids
        if (price := compute_price(model_id, backend, None, 150_000, output_tokens=500))
    }
    assert len(priced) > 15
    assert priced == {
        model_id: genai_prices.calc_price(usage, model_id, provider_id=provider).total_price
        for model_id in priced
    }


@pytest.mark.parametrize("input_tokens", [1000, 300_000])
@pytest.mark.parametrize(("backend", "provider"), [("openai", "openai"), ("gemini", "google")])
def test_other_providers_agree_with_genai_prices(backend, provider, input_tokens):
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=500)
    options = {"provider_id": provider, "genai_request_timestamp": catalog._PRICE_TIME}
    names = [name for name in load_model_specs() if find_vendor(name) == backend]
    expected = {name: genai_prices.calc_price(usage, name, **options).total_price for name in names}
    assert len(expected) > 15
    assert {
        name: compute_price(name, backend, None, input_tokens, output_tokens=500) for name in names
    } == expected


def test_genai_prices_table_has_the_structure_that_the_catalog_reads():
    sources = {source for manifest in MANIFESTS for source in manifest.price_sources.values()}
    assert {*catalog._VENDORS, *sources} <= {provider.id for provider in providers}
    clause = ClauseOr([ClauseEquals("first"), ClauseOr([ClauseEquals("second")])])
    assert list(catalog._list_exact_names(clause)) == ["first", "second"]
    for entry in (entry for provider in providers for entry in provider.models):
        assert entry.context_window is None or entry.context_window > 0, entry.id
        prices = entry.get_prices(catalog._PRICE_TIME)
        assert isinstance(prices, ModelPrice), entry.id
        for field in ("input_mtok", "output_mtok", "cache_write_mtok", "cache_read_mtok"):
            price = getattr(prices, field)
            assert isinstance(price, Decimal | TieredPrices | None), entry.id
            thresholds = [tier.start for tier in getattr(price, "tiers", ())]
            assert thresholds == sorted(thresholds), entry.id


def test_genai_prices_separates_global_and_regional_bedrock_entries_by_id_prefix():
    [aws] = [provider for provider in providers if provider.id == "aws"]
    entries = [entry for entry in aws.models if "claude" in entry.id]
    assert {entry.id.partition(".")[0] for entry in entries} == {"global", "regional"}


def test_frozen_clock_does_not_select_old_prices():
    catalog.get_listed_rates.cache_clear()
    with time_machine.travel("2020-01-01"):
        assert compute_price(SONNET, "direct", None, 1_000_000) == 3


def test_the_tier_follows_the_size_of_one_call():
    assert compute_price("claude-haiku-5-5", "direct", None, 100_000, calls=10) == Decimal("0.1")
    assert compute_price("claude-haiku-5-5", "direct", None, 200_000, calls=10) == 1


def test_a_month_prices_cache_writes_reads_and_output():
    month = compute_price(
        SONNET, "direct", None, 10_000, calls=100, output_tokens=500, cached_share=0.8, cache_writes=10
    )
    uncached, written, read, output = 2000 * 100 * 3, 8000 * 10 * 3.75, 8000 * 90 * 0.3, 500 * 100 * 15
    assert month == Decimal(round(uncached + written + read + output)) / 1_000_000


def test_only_the_prices_that_are_needed_must_be_known():
    settings = build_settings(mine=ModelSetting(input_price=Decimal(2)))
    assert compute_price("mine", "foundry", None, 1000) is None
    assert compute_price("mine", "foundry", settings, 1000) == Decimal("0.002")
    assert compute_price("mine", "foundry", settings, 1000, output_tokens=1) is None
    assert compute_price("mine", "foundry", settings, 1000, cached_share=0.5) is None


def test_a_users_price_replaces_the_listed_one():
    settings = build_settings(prod=ModelSetting(model=SONNET, input_price=Decimal(0)))
    assert compute_price("prod", "foundry", settings, 1000, output_tokens=1000) == Decimal("0.015")


def test_the_callers_decimal_precision_is_ignored():
    with localcontext(prec=2):
        assert compute_price(SONNET, "direct", None, 12_345) == Decimal("0.037035")


@pytest.mark.parametrize(
    "arguments",
    [
        {"calls": -1},
        {"calls": 1.5},
        {"output_tokens": "500"},
        {"cached_share": 80},
        {"cached_share": "80%"},
        {"cached_share": float("nan")},
        {"cache_writes": 2},
    ],
)
def test_invalid_argument_error_names_the_parameter(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        compute_price(SONNET, "direct", None, 1000, **arguments)


@pytest.mark.parametrize("model", [SONNET, "claude-sonnet-4-5", "custom"])
def test_price_per_thousand_equals_the_general_price(model):
    generator = Random(0)
    settings = build_settings(custom=ModelSetting(input_price=Decimal("0.123456789")))
    rate = get_rates(model, "direct", settings).input_price
    for tokens in (1, 200_000, 200_001, *(generator.randrange(1, 10**6) for _ in range(200))):
        expected = compute_price(model, "direct", settings, tokens, calls=1000)
        with localcontext(prec=2):
            assert compute_price_per_thousand(rate, tokens) == expected
