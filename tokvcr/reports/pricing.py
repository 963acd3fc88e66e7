"""Adds context windows and prices to report rows. A separate module: the price table is slow to import."""

from functools import cache

from tokvcr.config.settings import Settings
from tokvcr.core.results import BaselineRow, Report, UpgradeRow
from tokvcr.models.catalog import Rate
from tokvcr.models.info import model_info
from tokvcr.models.prices import compute_price, compute_price_per_thousand, get_rates


def add_prices(report: Report, settings: Settings | None) -> None:
    """Set each window and price that is `None`, if its value is known and not assumed."""

    @cache
    def get_window(model: str, backend: str) -> int | None:
        info = model_info(model, backend, settings)
        return None if "window" in info.assumed else info.window

    @cache
    def get_input_rate(model: str, backend: str) -> Rate | None:
        return get_rates(model, backend, settings).input_price

    @cache
    def get_price(model: str, backend: str, tokens: int | None) -> float | None:
        if tokens is None:
            return None
        if tokens > 0:
            rate = get_input_rate(model, backend)
            return None if rate is None else float(compute_price_per_thousand(rate, tokens))
        usd = compute_price(model, backend, settings, tokens, calls=1000)
        return None if usd is None else float(usd)

    def add_row_prices(row: BaselineRow | UpgradeRow, old_model: str, old_backend: str, model: str) -> None:
        if row.usd_per_thousand_before is None:
            row.usd_per_thousand_before = get_price(old_model, old_backend, row.before)
        if row.usd_per_thousand_after is None:
            row.usd_per_thousand_after = get_price(model, row.backend, row.after)

    for count in report.counts:
        if count.window is None:
            count.window = get_window(count.model, count.backend)
        if count.usd_per_thousand is None:
            count.usd_per_thousand = get_price(count.model, count.backend, count.tokens)
    for row in report.baselines:
        add_row_prices(row, row.model_before or row.model, row.backend_before or row.backend, row.model)
    for upgrade in report.upgrades:
        add_row_prices(upgrade, upgrade.model_before, upgrade.backend, upgrade.model_after)
