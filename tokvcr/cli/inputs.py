"""Converts an input file of `tokvcr count` to the arguments of `tokens.count`."""

import json
import os
import re
import sys
from collections.abc import Callable
from typing import BinaryIO, Literal, NamedTuple

from tokvcr.core.json_types import MAX_BYTES, check_size, parse_json
from tokvcr.core.registry import get_provider
from tokvcr.core.request import Body
from tokvcr.errors import RequestError
from tokvcr.sources.mcp_listing import is_listing, parse_listing
from tokvcr.text.decoding import decode_text

_MEDIA_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF[\0-\xff]{4}WEBP",
    "application/pdf": rb"%PDF-\d",
}
_INPUT_SCHEMA_FIELD = re.compile(r'"inputSchema"\s*:')
_MODEL_FIELD = re.compile(r'"model"\s*:\s*"([^"]+)"')
_TEXT_HINT = "To count the file as text, pass --text."


class Input(NamedTuple):
    name: str
    kind: Literal["text", "image", "pdf", "request", "tools"]
    backend: str
    arguments: Body


def read_content(name: str) -> bytes:
    """Raise `ValueError` or `OSError` for an oversized or unreadable file."""
    if name == "-":
        return _read_limited(sys.stdin.buffer)
    with open(name, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        return _read_limited(file)


def parse_input(
    name: str,
    content: bytes,
    model: str | None,
    select_backend: Callable[[str | None], str],
    *,
    as_text: bool,
) -> Input:
    """Raise `ValueError` if `content` is invalid. A request's own model, if any, selects its backend."""
    backend = select_backend(model)
    provider = get_provider(backend)
    for media_type, signature in _MEDIA_SIGNATURES.items():
        if not as_text and re.match(signature, content):
            arguments = provider.build_media_arguments(media_type, content)
            return Input(name, "pdf" if media_type == "application/pdf" else "image", backend, arguments)

    if b"\0" in content:
        raise RequestError(
            "it contains NUL bytes. Pass UTF-8 text (not UTF-16), a PDF, or a PNG, JPEG, GIF or WebP image."
        )
    # Translate newlines as `Path.read_text` does, so that a test of the same file shares the fixture.
    text = decode_text(content).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise RequestError("it is empty.")
    if not as_text and (name.lower().endswith(".json") or text.lstrip().startswith("{")):
        request_backend = select_backend(_find_model(text) or model)
        try:
            request = get_provider(request_backend).parse_request_file(text)
        except RequestError as error:
            raise RequestError(f"{error} {_TEXT_HINT}") from None
        if request and model and get_provider(request_backend) is not provider:
            raise RequestError(
                f"it is a request for the {request_backend} backend, and --model={model!r} is a model of "
                f"another provider. To count it there anyway, pass --backend {backend}."
            )
        if request:
            return Input(name, "request", request_backend, request)
        if _INPUT_SCHEMA_FIELD.search(text) and (tools := _parse_tools(text)):
            return Input(name, "tools", backend, tools)
    return Input(name, "text", backend, provider.build_text_arguments(text))


def _find_model(text: str) -> str | None:
    try:
        data = parse_json(text)
    except ValueError:
        # The provider of the model reports the syntax error.
        return match[1] if (match := _MODEL_FIELD.search(text)) else None
    model = data.get("model") if isinstance(data, dict) else None
    return model if isinstance(model, str) else None


def _read_limited(file: BinaryIO) -> bytes:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RequestError("it is over tokvcr's limit of 64 MB.")
    return content


def _parse_tools(text: str) -> Body | None:
    """Return `None` for JSON that is not an MCP `tools/list` result."""
    try:
        if not is_listing(data := parse_json(text)):
            return None
        listing = parse_listing(data)
    except json.JSONDecodeError as error:
        raise RequestError(
            f"invalid tools/list result: it is not valid JSON ({error}). {_TEXT_HINT}"
        ) from None
    tools = [tool.to_definition() for tool in listing.tools]
    return {"messages": ..., "system": listing.instructions or None, "tools": tools}
