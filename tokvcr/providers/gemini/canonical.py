"""Converts a request body to one canonical form, so that every client's encoding has the same key.

The service parses proto3 JSON, which has several encodings of one message: snake or camel case, either
base64 alphabet, integers as strings, null for an unset field, and one item in place of a list.
"""

import base64
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tokvcr.core.json_types import MAX_DEPTH, build_depth_error, to_json_types
from tokvcr.core.request import Body

# Their values are the application's own JSON, whose keys are not field names.
_VERBATIM_FIELDS = frozenset(
    (
        *("args", "response", "parametersJsonSchema", "responseJsonSchema", "jsonSchema", "schema"),
        *("partMetadata", "labels", "headers", "customConfigs", "instances"),
        *("default", "example", "additionalProperties"),
    )
)
_REPEATED_FIELDS = frozenset(("contents", "parts", "tools", "functionDeclarations"))
_BYTES_FIELDS = frozenset(("data", "thoughtSignature"))
_SCHEMA_FIELDS = frozenset(("parameters", "responseSchema"))
_SCHEMA_INTEGER_FIELDS = frozenset(
    f"{bound}{name}" for bound in ("min", "max") for name in ("Items", "Length", "Properties")
)
_ENUM_FIELDS = frozenset(("thinkingLevel", "mediaResolution", "mode", "language", "outcome"))


@lru_cache(maxsize=1024)
def to_camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z])", lambda match: match[1].upper(), name)


def canonicalize_body(body: Mapping[str, Any]) -> Body:
    """Return a copy with only JSON types. `body` may contain bytes and google-genai objects."""
    return _convert_message(body, "", 0)


def to_mapping(value: Any) -> Any:
    """Return the fields that are set if `value` is a pydantic model, and otherwise `value`."""
    is_model = hasattr(value, "model_dump") and not isinstance(value, type)
    return value.model_dump(exclude_none=True) if is_model else value


def _convert_message(message: Mapping[str, Any], parent: str, depth: int) -> Body:
    converted = {}
    for key, value in message.items():
        if value is None:
            continue
        name = to_camel_case(str(key))
        if name in _SCHEMA_FIELDS or (name == "response" and parent == "functionDeclarations"):
            value = _convert_schema(value, depth)
        elif name in _VERBATIM_FIELDS:
            value = to_json_types(value, depth)
        else:
            value = _convert_value(value, name, depth + 1)
            if name in _REPEATED_FIELDS and isinstance(value, dict):
                value = [value]
        converted[name] = value
    return converted


def _convert_value(value: Any, name: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise build_depth_error()
    if type(value) is str:
        if name in _BYTES_FIELDS:
            return _convert_base64(value)
        return value.upper() if name in _ENUM_FIELDS else value
    if isinstance(value, (list, tuple)):
        return [_convert_value(item, name, depth + 1) for item in value]
    if type(value) is dict or isinstance(value := to_mapping(value), Mapping):
        return _convert_message(value, name, depth)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return int(value) if isinstance(value, float) and value.is_integer() else to_json_types(value, depth)


def _convert_base64(text: str) -> str:
    # Text of another length is not padded base64, so it is left for the service to parse.
    return text if len(text) % 4 else text.replace("-", "+").replace("_", "/")


def _convert_schema(schema: Any, depth: int) -> Any:
    """A `Schema` is a message, so the order of its fields is lost. That of its properties is preserved."""
    if (depth := depth + 1) > MAX_DEPTH:
        raise build_depth_error()
    if isinstance(schema, (list, tuple)):
        return [_convert_schema(item, depth) for item in schema]
    if not isinstance(schema := to_mapping(schema), Mapping):
        return to_json_types(schema, depth)
    converted: Body = {}
    for key, value in schema.items():
        if value is None:
            continue
        name = to_camel_case(str(key))
        if name in ("properties", "defs") and isinstance(value, Mapping):
            value = {field: _convert_schema(item, depth + 1) for field, item in value.items()}
        elif name in ("items", "anyOf"):
            value = _convert_schema(value, depth)
        else:
            value = to_json_types(value, depth)
        if name == "type" and isinstance(value, str):
            value = value.upper()
        elif (name in _SCHEMA_INTEGER_FIELDS and isinstance(value, str) and value.isdecimal()) or (
            name in ("minimum", "maximum") and isinstance(value, float) and value.is_integer()
        ):
            value = int(value)
        converted[name] = value
    return dict(sorted(converted.items()))
