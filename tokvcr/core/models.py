"""What a provider knows about its models. `core.registry.match_model` returns it by model name."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from msgspec import Struct


class ModelSpec(Struct, frozen=True):
    """The values that genai-prices lacks. `None` means unknown. A provider's subclass may add fields."""

    window: int | None = None
    max_output: int | None = None
    # A limit on the input alone, if it is lower than `window`.
    max_input: int | None = None
    window_includes_output: bool = True
    cache_minimum: int | None = None
    tokenizer: str | None = None
    thinking_modes: tuple[str, ...] | None = None
    # Applies if `thinking_modes` is unknown.
    assumed_thinking_modes: tuple[str, ...] = ("disabled",)
    effort_levels: tuple[str, ...] | None = None
    # The price of `speed="fast"` as a multiple of the standard price.
    fast_price_multiplier: int | None = None
    # By backend: the date of its prices, if later changes in genai-prices do not apply to it.
    price_dates: dict[str, date] = {}


class ModelFamily:
    """The defaults describe a family about which nothing is known."""

    def canonicalize_name(self, name: str) -> str:
        """Return the canonical form of `name`, which is in lower case and has no prefix or date suffix."""
        return name.replace(":", "-")

    def load_specs(self) -> Mapping[str, ModelSpec]:
        """Return the spec of each known model, by canonical name."""
        return {}

    def find_spec(self, name: str) -> ModelSpec | None:
        """`name` is canonical."""
        return self.load_specs().get(name)

    def build_default_thinking(self, modes: tuple[str, ...]) -> dict[str, Any]:
        """Return `ModelInfo.default_thinking` for a model that accepts `modes`."""
        return {"type": "disabled"}
