"""The values of OpenAI's models that genai-prices lacks, from `facts.toml`."""

import os

from tokvcr.core.models import ModelFamily, ModelSpec
from tokvcr.models.names import canonicalize_name
from tokvcr.models.specs import read_specs

SPECS_FILE = os.path.join(os.path.dirname(__file__), "facts.toml")


class OpenAISpec(ModelSpec, frozen=True):
    # Set only if it is "none". Any other model with effort levels reasons by default.
    default_effort: str | None = None


class OpenAIModels(ModelFamily):
    def load_specs(self) -> dict[str, OpenAISpec]:
        return read_specs(SPECS_FILE, OpenAISpec)


MODELS = OpenAIModels()


def get_openai_spec(model: str) -> OpenAISpec:
    return MODELS.load_specs().get(canonicalize_name(model)) or OpenAISpec()
