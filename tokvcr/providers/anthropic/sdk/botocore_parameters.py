"""Reads the parameters of `count_tokens` in one pass, in place of botocore's validator and serializer.

It accepts a subset of what botocore does. A fixture does not prove that the parameters are valid: another
client may have recorded a field that this botocore version lacks, or a list where the caller has a tuple.
"""

import base64
import math
from typing import Any

from tokvcr.core.request import Body, CountRequest
from tokvcr.errors import RequestError
from tokvcr.providers.anthropic.backends import bedrock

_TYPE_NAMES = {
    str: "string",
    dict: "structure",
    list: "list",
    tuple: "list",
    bytes: "blob",
    int: "integer",
    bool: "boolean",
}


class _UnsupportedValueError(Exception):
    """The value is invalid, or only botocore knows how it is serialized."""


def read_parameters(parameters: Body, shape: Any) -> CountRequest | None:
    """Return the request that botocore would send for the input `shape`, or `None` if that is unknown."""
    try:
        model, content = _serialize_member(parameters, shape, "modelId"), parameters.get("input")
        if len(parameters) != 2 or not model.isascii() or type(content) is not dict or len(content) != 1:
            return None
        union = shape.members["input"]
        if "converse" in content:
            return bedrock.read_converse(model, _serialize_member(content, union, "converse"))
        # The body is not encoded as base64, only to be decoded again.
        invocation = content.get("invokeModel")
        if type(invocation) is not dict or len(invocation) != 1:
            return None
        return bedrock.read_invoke_content(model, _read_blob(invocation.get("body")))
    except _UnsupportedValueError, RecursionError, RequestError, UnicodeEncodeError:
        return None


def _serialize_member(parent: Body, shape: Any, name: str) -> Any:
    if name not in parent:
        raise _UnsupportedValueError
    return _serialize_value(parent[name], shape.members[name])


def _serialize_value(value: Any, shape: Any) -> Any:
    """Return `value` as it would be parsed from the request's JSON."""
    type_name, metadata = shape.type_name, shape.metadata
    if "document" in metadata:
        _check_document(value)
        # `read_converse` removes the betas from a document.
        return value.copy() if type(value) is dict else value
    if type_name == "blob":
        return base64.b64encode(_read_blob(value)).decode()
    if type_name != _TYPE_NAMES.get(type(value)):
        raise _UnsupportedValueError
    if type_name == "structure":
        return _serialize_structure(value, shape.members, metadata)
    # botocore checks no maximum, pattern or enum.
    if "min" in metadata and (value if type_name == "integer" else len(value)) < metadata["min"]:
        raise _UnsupportedValueError
    if type_name == "list":
        return [_serialize_value(item, shape.member) for item in value]
    return value


def _serialize_structure(value: Body, members: Any, metadata: Body) -> Body:
    if "union" in metadata and len(value) != 1:
        raise _UnsupportedValueError
    for name in metadata.get("required", ()):
        if name not in value:
            raise _UnsupportedValueError
    serialized = {}
    for name, item in value.items():
        # `serialization` may rename a member, or move it out of the body.
        if type(name) is not str or (member := members.get(name)) is None or member.serialization:
            raise _UnsupportedValueError
        serialized[name] = _serialize_value(item, member)
    return serialized


def _check_document(value: Any) -> None:
    if (kind := type(value)) is dict:
        for name, item in value.items():
            if type(name) is not str:
                raise _UnsupportedValueError
            if type(item) is not str:
                _check_document(item)
    elif kind is list:
        for item in value:
            if type(item) is not str:
                _check_document(item)
    elif not (value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value))):
        raise _UnsupportedValueError


def _read_blob(value: Any) -> bytes:
    if type(value) is str:
        return value.encode()
    if type(value) is bytes:
        return value
    raise _UnsupportedValueError
