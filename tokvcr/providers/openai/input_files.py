"""Converts a request file of `tokvcr count` to the arguments of `tokens.count`."""

from typing import Any

import msgspec

from tokvcr.core.request import Body
from tokvcr.providers.common.request_files import parse_request


class _RequestSchema(msgspec.Struct):
    """The fields that tokvcr reads. The service validates the others."""

    model: str | None = None
    input: str | list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None


def parse_request_file(text: str) -> Body | None:
    return parse_request(text, {"messages": "role", "input": "role"}, _RequestSchema)
