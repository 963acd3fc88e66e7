"""Reads request bodies and writes responses through ASGI."""

import zlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from tokvcr.core.json_types import MAX_BYTES
from tokvcr.core.protocols import Backend, Headers
from tokvcr.core.request import ApiError, Body

type Receive = Callable[[], Awaitable[dict[str, Any]]]
type Send = Callable[[dict[str, Any]], Awaitable[None]]
# The status, headers and content.
type Response = tuple[int, dict[str, str], bytes]

# Accepts both the gzip and the zlib header.
_ZLIB_WINDOW_BITS = 32 + zlib.MAX_WBITS


class HttpError(Exception):
    """Answered with `status`, in the error format of the request's backend."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ClientDisconnected(Exception):
    """The connection closed before the end of the request body."""


class _ErrorResponse(NamedTuple):
    backend: str
    error: ApiError
    reply: Body
    prompt: str = "error"
    input_tokens: None = None


async def read_body(receive: Receive, headers: Headers) -> bytes:
    _check_size(int(headers.get("content-length", 0)))
    chunks, size, has_more = [], 0, True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnected
        chunks.append(message["body"])
        _check_size(size := size + len(message["body"]))
        has_more = message["more_body"]
    return b"".join(chunks)


def decompress_body(content: bytes, headers: Headers) -> bytes:
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return content
    if encoding not in ("gzip", "deflate"):
        raise HttpError(415, f"Content-Encoding {encoding!r} is not supported. Use gzip, deflate or none.")
    decompressor = zlib.decompressobj(_ZLIB_WINDOW_BITS)
    try:
        content = decompressor.decompress(content, MAX_BYTES + 1)
    except zlib.error as error:
        raise HttpError(400, f"The request body is not valid {encoding} data: {error}") from None
    _check_size(len(content))
    if not decompressor.eof or decompressor.unused_data:
        raise HttpError(400, f"The request body is not one complete {encoding} stream.")
    return content


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise HttpError(413, f"The request body is over tokvcr's limit of {MAX_BYTES >> 20} MB. Reduce it.")


def encode_error(backend: Backend, status: int, message: str) -> Response:
    error = ApiError(status, backend.get_error_type(status), f"tokvcr: {message}")
    return backend.encode_response(_ErrorResponse(backend.name, error, {}))


async def send_response(send: Send, response: Response) -> None:
    status, headers, content = response
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    fields.append((b"content-length", b"%d" % len(content)))
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": content})
