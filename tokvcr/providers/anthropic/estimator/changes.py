"""Estimates the difference in tokens between two requests, from the content that they do not share.

ctok is never used, so that the result is the same on every machine.
"""

from collections import Counter
from functools import lru_cache, partial
from typing import Any

from tokvcr.core.request import Body, TokenChange
from tokvcr.errors import TokvcrError
from tokvcr.providers.anthropic.backends.direct import remove_generation_fields
from tokvcr.providers.anthropic.estimator.constants import Constants, get_constants
from tokvcr.providers.anthropic.estimator.features import encode_utf8, estimate_from_features
from tokvcr.providers.anthropic.estimator.parts import split_request
from tokvcr.providers.anthropic.formats import converse
from tokvcr.providers.anthropic.formats.parts import as_list
from tokvcr.providers.common.changes import Content, compare_content, encode_item

# The bounds on the real cost of a change. `benchmarks/anchoring.py` checks them.
_MAX_ADDED_RATIO = 2.0
_MIN_REMOVED_RATIO = 0.5
_BYTES_PER_TOKEN = 4
_MAX_CACHED_CHARACTERS = 4096

_ESTIMATED_FIELDS = {"system", "messages", "tools", "cache_control", "output_format"}
_ESTIMATED_TOOL_FIELDS = {"type", "name", "description", "input_schema", "input_examples", "cache_control"}
_TEXT_FIELDS = {"text", "content", "system", "description"}


def estimate_change(model: str, before: Body | None, after: Body) -> TokenChange:
    """With `before=None`, estimate the whole of `after`."""
    constants = get_constants(model)
    try:
        old, new = (_read_content(body, constants) for body in (before, after))
    except TokvcrError:
        old, new = map(_read_unsupported_content, (before, after))
    estimate_text = partial(_estimate_text, model=model)
    return compare_content(
        old,
        new,
        estimate_text=estimate_text,
        # A single space is at most one token.
        get_upper_bound=lambda word: 1 if word == " " else _MAX_ADDED_RATIO * estimate_text(word),
        get_lower_bound=lambda word: _MIN_REMOVED_RATIO * estimate_text(word),
    )


def _read_content(body: Body | None, constants: Constants) -> Content:
    content = Content(Counter(), {}, Counter())
    if body is None:
        return content
    body = remove_generation_fields(body)
    body = converse.to_messages(body) if converse.is_converse(body) else body
    elements: Counter[str] = Counter()
    for part in split_request(body, constants, strict=False).values():
        content.texts.update((*part.texts, *part.json))
        content.unknown_items.update(encode_item(error.value) for error in part.unknown_sizes)
        elements.update(part.elements)
        content.markup["fixed"] = content.markup.get("fixed", 0) + part.tokens
    content.markup.update({name: constants.element_tokens.get(name, 0) * n for name, n in elements.items()})
    content.unknown_items.update(set(map(encode_item, _list_options(body))))
    return content


def _list_options(body: Body) -> list[tuple[str, Any]]:
    """Return the settings for which the service may add text to the prompt."""
    options = {name: value for name, value in body.items() if name not in _ESTIMATED_FIELDS}
    if isinstance(config := options.get("output_config"), dict):
        options["output_config"] = {name: value for name, value in config.items() if name != "format"}
    tool_options = [
        (f"tool {name}", value)
        for tool in as_list(body.get("tools"))
        for name, value in tool.items()
        if name not in _ESTIMATED_TOOL_FIELDS
    ]
    return [(name, value) for name, value in (*options.items(), *tool_options) if value]


def _read_unsupported_content(body: Body | None) -> Content:
    """For a body that the estimator rejects: its text fields, and all the rest as one unknown item."""
    texts: Counter[str] = Counter()

    def extract_texts(value: Any, field: str) -> Any:
        if isinstance(value, dict):
            return {name: extract_texts(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [extract_texts(item, field) for item in value]
        if isinstance(value, str) and field in _TEXT_FIELDS:
            texts[value] += 1
            return ""
        return value

    structure = extract_texts(body and remove_generation_fields(body), "")
    return Content(texts, {}, Counter([encode_item(structure)]))


def _estimate_text(text: str, model: str) -> float:
    # Each turn of a conversation is compared with several anchors, which share most of their words.
    estimate = _estimate_cached if len(text) <= _MAX_CACHED_CHARACTERS else _estimate_cached.__wrapped__
    return estimate(text, model)


@lru_cache(maxsize=8192)
def _estimate_cached(text: str, model: str) -> float:
    constants = get_constants(model)
    if constants.generation is None:
        return len(encode_utf8(text)) / _BYTES_PER_TOKEN
    return estimate_from_features(text, constants.text_model)
