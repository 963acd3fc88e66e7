"""Converts requests to JSON types, and enforces the limits on their size and depth."""

import base64
import datetime
import enum
import json
import marshal
import math
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokvcr.errors import RequestError

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200
_SCALARS = frozenset((str, int, bool, type(None)))
# Later versions accept a `frozendict`, which code that traverses only `dict` would skip.
_MARSHAL_VERSION = 5


class NotJsonError(Exception):
    """The request contains other than built-in types. No iterator was consumed: call `to_json_types`."""


def create_snapshot(value: Any) -> bytes:
    """Serialize `value` with its key order. This is also the fastest check for built-in types."""
    try:
        snapshot = marshal.dumps(value, _MARSHAL_VERSION)
    except ValueError:
        raise NotJsonError from None
    check_size(len(snapshot))
    return snapshot


def load_snapshot(snapshot: bytes) -> Any:
    return to_json_types(marshal.loads(snapshot))


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise RequestError(f"The request is {size / 2**20:,.1f} MB, over tokvcr's limit of 64 MB. Reduce it.")


def build_depth_error() -> RequestError:
    return RequestError(f"The request is nested more than {MAX_DEPTH} deep, or contains itself.")


def parse_json(text: str | bytes) -> Any:
    """Raise `ValueError` if invalid. Accepts lone surrogates, which SDKs send and strict parsers reject."""
    check_size(len(text))
    try:
        return json.loads(text)
    except RecursionError:
        raise build_depth_error() from None


def is_omitted(value: object) -> bool:
    return type(value).__name__ in ("Omit", "NotGiven")


def to_json_types(value: Any, depth: int = 0) -> Any:
    """Return a copy with only JSON types, as the SDKs would send it. Consumes generators and files."""
    kind: type = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict or kind is list:
        return _convert_container(value, depth)
    if _is_model_type(kind):
        return to_json_types(_dump_model(value), depth)
    if isinstance(value, enum.Enum):
        return to_json_types(value.value, depth)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return _convert_container(dict(value), depth)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return to_json_types(_dump_model(value), depth)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray | memoryview):
        return _convert_container(value, depth)
    description = repr(value) if isinstance(value, float) else f"a {type(value).__name__} value"
    raise RequestError(f"The request contains {description}, which is not JSON serializable. Convert it.")


def dump_models(value: Any, model_base: type | None = None, depth: int = 0) -> Any:
    """`to_json_types` for JSON types and instances of `model_base`. Any other type raises `NotJsonError`."""
    if (depth := depth + 1) > MAX_DEPTH:
        raise NotJsonError
    kind: type = type(value)
    if kind is dict:
        copied = {}
        for key, item in value.items():
            if type(key) is not str:
                raise NotJsonError
            copied[key] = item if type(item) is str else dump_models(item, model_base, depth)
        return copied
    if kind is list or kind is tuple:
        return [dump_models(item, model_base, depth) for item in value]
    if kind in _SCALARS or (kind is float and math.isfinite(value)):
        return value
    if model_base in kind.__mro__ and _is_model_type(kind):
        return _dump_model(value)
    raise NotJsonError


@lru_cache(maxsize=256)
def _is_model_type(kind: type) -> bool:
    """Whether `kind` is a pydantic 2 model, and not also a mapping."""
    return hasattr(kind, "__pydantic_fields_set__") and not issubclass(kind, Mapping)


def _dump_model(model: Any) -> Any:
    # Pydantic's `__getattr__` takes longer to fail than `model_dump` takes to run.
    kind: type = type(model)
    get_attribute = object.__getattribute__ if _is_model_type(kind) else getattr
    try:
        exclude = get_attribute(model, "__api_exclude__")
    except AttributeError:
        exclude = None
    return model.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=exclude)


def _convert_container(value: Any, depth: int) -> Any:
    if (depth := depth + 1) > MAX_DEPTH:
        raise build_depth_error()
    if type(value) is not dict:
        return [to_json_types(item, depth) for item in value]
    if "data" in value and value.get("type") == "base64":
        value = {**value, "data": _read_media(value["data"])}
    # Most keys and values are strings, which need no call.
    converted = {}
    for key, item in value.items():
        if (kind := type(item)) is dict or kind is list:
            item = _convert_container(item, depth)
        elif kind is not str:
            if is_omitted(item):
                continue
            item = to_json_types(item, depth)
        converted[key if type(key) is str else _convert_key(key)] = item
    return converted


def _convert_key(key: object) -> str:
    converted = to_json_types(key)
    return converted if isinstance(converted, str) else json.dumps(converted)


def _read_media(data: Any) -> Any:
    if isinstance(data, os.PathLike):
        return base64.b64encode(Path(data).read_bytes()).decode()
    if hasattr(data, "read"):
        content = data.read()
        return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
    return data


def has_sorted_keys(body: Mapping[str, Any]) -> bool:
    """Recorders that parse a body either keep the order of its keys or sort them all."""
    return json.dumps(body) == json.dumps(body, sort_keys=True)


def matches_content_length(content: bytes | str, content_length: int) -> bool:
    """Recorders reserialize a body, so try each JSON format that clients use."""
    body = json.loads(content)
    serializations = (
        json.dumps(body, ensure_ascii=escaped, indent=indent, separators=separators)
        for indent, separators in ((None, (",", ":")), (None, None), (2, None))
        for escaped in (False, True)
    )
    return any(len(text.encode(errors="backslashreplace")) == content_length for text in serializations)
