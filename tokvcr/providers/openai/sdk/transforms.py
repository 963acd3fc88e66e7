"""Skips the openai SDK's `maybe_transform` for a replayed count, whose body it would only copy.

The SDK visits each value once for each variant of its type, which takes milliseconds for a list of tools.
"""

import sys
from functools import cache
from types import ModuleType
from typing import Any

import msgspec

from tokvcr import state
from tokvcr.core.json_types import NotJsonError
from tokvcr.patching.wrappers import wrap_method
from tokvcr.providers.openai.sdk import compat


def patch(module: ModuleType) -> None:
    """`module` defines a resource whose only method counts tokens."""
    if {"maybe_transform", "async_maybe_transform"} <= vars(module).keys():
        wrap_method(module, "maybe_transform", _transform)
        wrap_method(module, "async_maybe_transform", _transform_async, is_async=True)


def _transform(original: Any, fields: Any, expected_type: Any) -> Any:
    return _convert_body(fields, expected_type) or original(fields, expected_type)


async def _transform_async(original: Any, fields: Any, expected_type: Any) -> Any:
    return _convert_body(fields, expected_type) or await original(fields, expected_type)


def _convert_body(fields: Any, expected_type: Any) -> dict[str, Any] | None:
    """Return what the SDK would, or `None` if it may do more than drop sentinels and dump its models."""
    if type(fields) is not dict or not (handler := state.get_handler()) or handler.is_recording:
        return None
    try:
        body = compat.SDK.dump_models(fields)
        if aliased_keys := _list_aliased_keys(expected_type):
            content = msgspec.json.encode(body)
            return None if any(key in content for key in aliased_keys) else body
    except NotJsonError, UnicodeEncodeError:
        return None
    return body


@cache
def _list_aliased_keys(_expected_type: Any) -> frozenset[bytes]:
    """Return the keys, as JSON, that the SDK renames in any loaded type, so in those of `_expected_type`."""
    # Only a module that imports `PropertyInfo` declares an alias. Resolving every type would take seconds.
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name.startswith("openai.types.") and "PropertyInfo" in getattr(module, "__dict__", ())
    ]
    return frozenset(
        f'"{key}":'.encode()
        for module in modules
        for value in list(vars(module).values())
        if isinstance(value, type) and issubclass(value, dict)
        for key, annotation in value.__annotations__.items()
        if "alias=" in repr(annotation)
    )
