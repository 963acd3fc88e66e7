"""Sums the tokens in each part of a request, with ctok if it is installed."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from math import ceil
from typing import Any

from tokvcr.core.protocols import BYTE_RULE
from tokvcr.filesystem import use_real_filesystem
from tokvcr.providers.anthropic.estimator.blocks import Part
from tokvcr.providers.anthropic.estimator.constants import Constants, get_constants
from tokvcr.providers.anthropic.estimator.features import encode_utf8, estimate_from_features

_TEXT_BYTES_PER_TOKEN = 4
_JSON_BYTES_PER_TOKEN = 2
# ctok tokenizes about 400 kB per second, so a larger request is sampled at half this size.
MAX_CTOK_CHARACTERS = 400_000
_SAMPLE_COUNT = 100


def get_method(model: str, *, use_ctok: bool) -> str:
    """Return the name of the method with which `sum_parts` measures text."""
    if get_constants(model).generation is None:
        return BYTE_RULE
    return "ctok" if use_ctok and _import_ctok() else "text features"


def sum_parts(parts: dict[str, Part], constants: Constants, *, use_ctok: bool) -> dict[str, int]:
    if constants.generation is None:
        return {label: _estimate_from_bytes(part) for label, part in parts.items()}

    measure: Callable[[str], float] = partial(estimate_from_features, model=constants.text_model)
    if use_ctok and _import_ctok():
        exact = partial(count_with_ctok, version=constants.generation)
        full_text = "\n".join(text for part in parts.values() for text in (*part.texts, *part.json))
        measure = (
            exact
            if len(full_text) <= MAX_CTOK_CHARACTERS
            else _calibrate_estimator(measure, exact, full_text)
        )

    def sum_part(part: Part) -> float:
        markup = sum(constants.element_tokens.get(name, 0) * count for name, count in part.elements.items())
        return max(part.tokens + markup + sum(map(measure, (*part.texts, *part.json))), 0)

    tokens_by_label, system_tokens = {}, 0.0
    for label, part in parts.items():
        # System blocks are rounded cumulatively, so that their rounding errors do not add up.
        start = system_tokens if label.startswith("system:") else 0
        end = start + sum_part(part)
        tokens_by_label[label] = round(end) - round(start)
        if label.startswith("system:"):
            system_tokens = end
    return tokens_by_label


@lru_cache(maxsize=512)
@use_real_filesystem()
def count_with_ctok(text: str, version: str) -> int:
    if not text:
        return 0
    tokens: int = _import_ctok().token_count(encode_utf8(text).decode(), version)
    return max(tokens - _measure_ctok_frame(version), 0)


@cache
def _measure_ctok_frame(version: str) -> int:
    """ctok counts a request with one message. The text "a" is one token."""
    return int(_import_ctok().token_count("a", version)) - 1


def _calibrate_estimator(
    approximate: Callable[[str], float], exact: Callable[[str], float], full_text: str
) -> Callable[[str], float]:
    size = MAX_CTOK_CHARACTERS // 2 // _SAMPLE_COUNT
    starts = (index * len(full_text) // _SAMPLE_COUNT for index in range(_SAMPLE_COUNT))
    samples = [full_text[start : start + size] for start in starts]
    correction = sum(map(exact, samples)) / sum(map(approximate, samples))
    return lambda text: approximate(text) * correction


def _estimate_from_bytes(part: Part) -> int:
    return (
        part.tokens
        + sum(ceil(len(encode_utf8(text)) / _TEXT_BYTES_PER_TOKEN) for text in part.texts)
        + sum(ceil(len(encode_utf8(text)) / _JSON_BYTES_PER_TOKEN) for text in part.json)
    )


@cache
@use_real_filesystem()
def _import_ctok() -> Any:
    """Return the module, or `None` where it is not installed."""
    try:
        return import_module("ctok")
    except ImportError:
        return None
