"""The values of Gemini models that genai-prices lacks, from `facts.toml`."""

import os

from tokvcr.core.models import ModelFamily, ModelSpec
from tokvcr.models.specs import read_specs

SPECS_FILE = os.path.join(os.path.dirname(__file__), "facts.toml")


class GeminiSpec(ModelSpec, frozen=True):
    window_includes_output: bool = False
    # The lowest and highest positive `thinkingBudget`, for a model that has no thinking levels.
    budget_range: tuple[int, int] | None = None


class GeminiModels(ModelFamily):
    def load_specs(self) -> dict[str, GeminiSpec]:
        return read_specs(SPECS_FILE, GeminiSpec)

    def find_spec(self, name: str) -> GeminiSpec:
        return self.load_specs().get(name) or GeminiSpec()


MODELS = GeminiModels()
