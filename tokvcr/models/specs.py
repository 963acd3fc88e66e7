"""Looks up a model's `ModelSpec`: in its provider, else in `facts.toml`. Loads no price table."""

import os
from collections import defaultdict
from functools import cache
from typing import Any

import msgspec

from tokvcr.core.models import ModelSpec
from tokvcr.core.registry import list_providers, match_model
from tokvcr.filesystem import use_real_filesystem
from tokvcr.models.names import canonicalize_name

SPECS_FILE = os.path.join(os.path.dirname(__file__), "facts.toml")


def get_model_spec(name: str) -> ModelSpec:
    name = canonicalize_name(name)
    return match_model(name).find_spec(name) or read_specs(SPECS_FILE, ModelSpec).get(name) or ModelSpec()


def load_model_specs() -> dict[str, ModelSpec]:
    """Return every known spec, sorted by name. Imports every provider."""
    specs = dict(read_specs(SPECS_FILE, ModelSpec))
    for provider in list_providers():
        specs |= provider.models.load_specs()
    return dict(sorted(specs.items()))


@use_real_filesystem()
def read_package_file(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


@cache
def read_specs[Spec: ModelSpec](path: str, spec_type: type[Spec]) -> dict[str, Spec]:
    """Read a file that has the structure of `facts.toml`."""
    import tomllib

    values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for source in tomllib.loads(read_package_file(path))["source"]:
        for entry in source["facts"]:
            for model in entry.pop("models"):
                values[model] |= entry
    return {model: msgspec.convert(fields, spec_type) for model, fields in values.items()}
