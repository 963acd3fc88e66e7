"""Parses a request file of `tokvcr count`."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from tokvcr.core.json_types import parse_json, to_json_types
from tokvcr.core.request import Body
from tokvcr.errors import RequestError


def parse_request(text: str, prompt_fields: Mapping[str, str], schema: type[msgspec.Struct]) -> Body | None:
    """Return `None` if `text` is not a request, and raise `RequestError` if it is an invalid one.

    A request has one of `prompt_fields`, and either a `model` or a first message with that field's key.
    """
    if not re.search(rf"""["'](?:{"|".join(prompt_fields)})["']\s*:""", text, re.IGNORECASE):
        return None
    try:
        if not isinstance(data := parse_json(text), dict):
            return None
        for field, message_key in prompt_fields.items():
            if field in data and ("model" in data or _starts_with_message(data[field], message_key)):
                body: Body = to_json_types(data)
                msgspec.convert(body, schema)
                return body
            if field not in data and {field.lower(), "model"} <= set(map(str.lower, data)):
                raise RequestError("invalid request: its field names are not lower case.")
    except json.JSONDecodeError as error:
        raise RequestError(f"invalid request: it is not valid JSON ({error}).") from None
    except msgspec.ValidationError as error:
        raise RequestError(f"invalid request: {error}.") from None
    return None


def _starts_with_message(value: Any, message_key: str) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and message_key in first
