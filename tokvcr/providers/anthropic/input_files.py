"""Converts the request and media files of `tokvcr count` to the arguments of `tokens.count`."""

import base64
from typing import Any

import msgspec

from tokvcr.core.request import Body
from tokvcr.providers.common.request_files import parse_request


class _RequestSchema(msgspec.Struct):
    """The fields that tokvcr reads. The service validates the others."""

    model: str | None = None
    messages: list[Any] | None = None
    betas: list[str] | None = None
    anthropic_beta: list[str] | None = None
    extra_body: dict[str, Any] | None = None
    extra_headers: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    output_format: dict[str, Any] | None = None


def parse_request_file(text: str) -> Body | None:
    return parse_request(text, {"messages": "role"}, _RequestSchema)


def build_media_arguments(media_type: str, content: bytes) -> Body:
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
    block = {"type": "document" if media_type == "application/pdf" else "image", "source": source}
    return {"messages": [{"role": "user", "content": [block]}]}
