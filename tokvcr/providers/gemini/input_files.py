"""Converts the request and media files of `tokvcr count` to the arguments of `tokens.count`."""

import base64
import json
from typing import Any

import msgspec

from tokvcr.core.request import Body
from tokvcr.providers.common.request_files import parse_request
from tokvcr.providers.gemini.request_format import WRAPPER_FIELD


class _RequestSchema(msgspec.Struct):
    """The fields that tokvcr reads. The service validates the others."""

    model: str | None = None
    contents: str | list[Any] | dict[str, Any] | None = None
    config: dict[str, Any] | None = None
    wrapped: dict[str, Any] | None = msgspec.field(name=WRAPPER_FIELD, default=None)


def parse_request_file(text: str) -> Body | None:
    """`text` has a REST body, or the arguments of `generate_content`."""
    body = parse_request(text, {"contents": "parts", WRAPPER_FIELD: "contents"}, _RequestSchema)
    if body and body.get(WRAPPER_FIELD):
        return parse_request_file(json.dumps({"model": body.get("model"), **body[WRAPPER_FIELD]}))
    if body is None or "config" in body:
        return body
    arguments = {name: body.pop(name, None) for name in ("model", "contents")}
    # The other fields are sent as they are, so that the file shares a fixture with an HTTP client.
    return arguments | {"config": {"http_options": {"extra_body": body}}}


def build_media_arguments(media_type: str, content: bytes) -> Body:
    return {
        "contents": [{"inlineData": {"mimeType": media_type, "data": base64.b64encode(content).decode()}}]
    }
