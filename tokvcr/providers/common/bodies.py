"""Reads request and response bodies whose structure has not been validated."""

import json
from typing import Any

import msgspec

from tokvcr.core.json_types import check_size, parse_json
from tokvcr.core.request import Body
from tokvcr.errors import RequestError

# Both exceed what a preview shows.
_SUMMARY_CHARACTERS = 240
_SUMMARY_BLOCKS = 60


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else []


def as_object(value: Any) -> Body:
    return value if isinstance(value, dict) else {}


def parse_content(content: bytes | str) -> Any:
    """A faster `parse_json`, which still handles what msgspec rejects, such as a BOM or a lone surrogate."""
    check_size(len(content))
    try:
        return msgspec.json.decode(content)
    except ValueError, RecursionError:
        return parse_json(content)


def parse_json_object(content: bytes | str) -> Body:
    try:
        body = parse_content(content)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"The request's body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise RequestError("The request's body is not a JSON object.")
    return body


def summarize_message(message: Any) -> str:
    """Return the leading text of a message or content block."""
    match message:
        case str():
            return message[:_SUMMARY_CHARACTERS]
        case list():
            return " ".join(map(summarize_message, message[:_SUMMARY_BLOCKS]))
        case dict():
            inner = message.get("text") or message.get("content")
            return (
                summarize_message(inner) if inner else f"[{message.get('type') or next(iter(message), '')}]"
            )
    return ""
