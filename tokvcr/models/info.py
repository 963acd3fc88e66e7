"""A model's metadata: from the `models` setting, else its `ModelSpec`, else genai-prices."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tokvcr.config.settings import Settings, describe_unknown_name
from tokvcr.core.registry import match_model
from tokvcr.errors import SettingsError
from tokvcr.manifests import BACKEND_NAMES, DEFAULT_BACKEND, STORED_BACKEND_NAMES
from tokvcr.models.catalog import get_listed_window
from tokvcr.models.names import canonicalize_name
from tokvcr.models.overrides import get_overrides
from tokvcr.models.prices import get_rates
from tokvcr.models.specs import get_model_spec

DEFAULT_WINDOW = 131_072
DEFAULT_MAX_OUTPUT = 32_000


@dataclass(frozen=True)
class ModelInfo:
    """`assumed` names the fields that have only a default value. Prices are USD per million tokens."""

    name: str
    window: int
    max_output: int
    cache_minimum: int | None
    tokenizer: str | None
    thinking_modes: tuple[str, ...]
    effort_levels: tuple[str, ...]
    input_price: Decimal | None
    output_price: Decimal | None
    assumed: frozenset[str]
    max_input: int | None = None
    window_includes_output: bool = True

    @property
    def default_thinking(self) -> dict[str, Any]:
        """A request's `thinking` value. Lazy, so an invalid `MAX_THINKING_TOKENS` affects nothing else."""
        return match_model(self.name).build_default_thinking(self.thinking_modes)


def model_info(name: str, backend: str = DEFAULT_BACKEND, settings: Settings | None = None) -> ModelInfo:
    if backend not in STORED_BACKEND_NAMES:
        raise SettingsError(describe_unknown_name("backend", backend, BACKEND_NAMES))
    model, overrides = get_overrides(name, settings)
    spec = get_model_spec(model)
    rates = get_rates(name, backend, settings)
    known: dict[str, Any] = {
        "window": overrides.window or spec.window or get_listed_window(model, backend),
        "max_output": overrides.max_output or spec.max_output,
        "thinking_modes": spec.thinking_modes,
        "effort_levels": spec.effort_levels,
    }
    defaults: dict[str, Any] = {
        "window": DEFAULT_WINDOW,
        "max_output": DEFAULT_MAX_OUTPUT,
        "thinking_modes": spec.assumed_thinking_modes,
        "effort_levels": (),
    }
    assumed = {field: defaults[field] for field, value in known.items() if value is None}
    return ModelInfo(
        name=canonicalize_name(model),
        cache_minimum=overrides.cache_minimum or spec.cache_minimum,
        tokenizer=spec.tokenizer,
        input_price=rates.input_price.base if rates.input_price else None,
        output_price=rates.output_price.base if rates.output_price else None,
        assumed=frozenset(assumed),
        # A configured window replaces both listed limits.
        max_input=None if overrides.window else spec.max_input,
        window_includes_output=spec.window_includes_output,
        **(known | assumed),
    )
