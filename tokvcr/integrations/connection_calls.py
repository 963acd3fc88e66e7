"""Adapters for counts that reach urllib3, http.client or httpcore without having been intercepted above."""

import http.client
import io
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from tokvcr import state
from tokvcr.core import registry
from tokvcr.core.calls import Call, CallHandler, ClientConfig, RecordedResponse
from tokvcr.core.protocols import Backend
from tokvcr.core.request import Body, CountRequest, CountResponse
from tokvcr.integrations.http_patches import PENDING_RESPONSE
from tokvcr.patching import compat, mock_detection
from tokvcr.patching.capture import WireRequest, get_capture, get_passthrough, normalize_headers

_FRAMING_HEADERS = ("content-length", "transfer-encoding")


class WireResponse(NamedTuple):
    """`content` is complete and not compressed."""

    status: int
    headers: dict[str, str]
    content: bytes

    def build_headers(self) -> dict[str, str]:
        headers = {name: value for name, value in self.headers.items() if name != "content-encoding"}
        return add_content_length(headers, self.content)

    def serialize(self) -> bytes:
        status_line = f"HTTP/1.1 {self.status} {http.client.responses.get(self.status, '')}"
        lines = [status_line, *(f"{name}: {value}" for name, value in self.build_headers().items()), "", ""]
        return "\r\n".join(lines).encode("latin-1") + self.content


class ConnectionCall(Call):
    """Its outcome and its reply are `WireResponse`s."""

    needs_verification = False

    def __init__(
        self, backend: Backend, message: WireRequest, transmit: Callable[[WireRequest], Any]
    ) -> None:
        self.backend, self.message, self.transmit = backend, message, transmit

    def find_passthrough(self) -> tuple[str, Callable[[], Any]]:
        return self.backend.name, self._send_through

    def _send_through(self) -> Any:
        # No lower layer would capture the request.
        route_request("POST", self.message)
        return self.send()

    def parse_request(self) -> CountRequest:
        return self.backend.decode_request(self.message.url, self.message.headers, self.message.content)

    def get_client_config(self) -> ClientConfig:
        return ClientConfig(url=self.message.url, headers=self.message.headers)

    def send(self) -> Any:
        # http.client and httpcore do not decompress.
        headers = add_content_length(self.message.headers, self.message.content)
        return self.transmit(self.message._replace(headers=headers | {"accept-encoding": "identity"}))

    def copy_with_body(self, body: Body) -> Self | None:
        if self.backend.is_signed(self.message.headers):
            return None
        content = self.backend.replace_body(self.message.content, body)
        return type(self)(self.backend, self.message._replace(content=content), self.transmit)

    def parse_response(self, outcome: Any) -> CountResponse | None:
        if isinstance(outcome, Exception):
            return None
        return self.backend.decode_response(
            self.message.url, outcome.status, outcome.headers, outcome.content
        )

    def build_reply(self, fixture: RecordedResponse) -> WireResponse:
        return WireResponse._make(self.backend.encode_response(fixture))


class Route(NamedTuple):
    handler: CallHandler
    backend: Backend


def route_request(method: str, message: WireRequest) -> Route | None:
    """Return the route of `message`, if it is intercepted. Captures a request that is being verified."""
    if capture := get_capture():
        capture.add_request(message)
    backend = registry.match_request(message.url, message.headers) if method.upper() == "POST" else None
    return Route(handler, backend) if backend and (handler := state.get_handler()) else None


def send_urllib3(
    _: Any,
    original: Any,
    pool: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    content = read_content(body)
    message = WireRequest(
        build_url(pool.scheme, pool.host, pool.port, url),
        normalize_headers((pool.headers if headers is None else headers).items()),
        content,
    )
    if not (route := route_request(method, message)):
        return original(pool, method, url, content if _is_stream(body) else body, headers, *args, **kwargs)

    def transmit(sent: WireRequest) -> WireResponse:
        options = kwargs | {"preload_content": True, "decode_content": True, "chunked": False}
        reply = original(pool, method, url, sent.content, sent.headers, *args, **options)
        if not get_passthrough():
            mock_detection.check_raw_response(reply)
        reply.release_conn()
        return WireResponse(reply.status, normalize_headers(reply.headers.items()), reply.data)

    response = route.handler.handle_count(ConnectionCall(route.backend, message, transmit))
    return build_urllib3_response(
        response, preload_content=kwargs.get("preload_content", True), request_url=url
    )


def build_urllib3_response(response: WireResponse, **options: Any) -> Any:
    reason = http.client.responses.get(response.status, "")
    return sys.modules["urllib3"].HTTPResponse(
        io.BytesIO(response.content), response.build_headers(), response.status, reason=reason, **options
    )


def send_http_client(
    _: Any,
    original: Any,
    connection: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    **kwargs: Any,
) -> None:
    headers = headers or {}
    content = read_content(body, "latin-1")
    message = WireRequest(build_http_client_url(connection, url), normalize_headers(headers.items()), content)
    if not (route := route_request(method, message)) or mock_detection.is_mock(connection.getresponse):
        if _is_stream(body):
            # An iterable keeps the framing that http.client would have chosen.
            body = iter([content])
        original(connection, method, url, body, headers, **kwargs)
        return

    def transmit(sent: WireRequest) -> WireResponse:
        original(connection, method, url, sent.content, sent.headers)
        # The server may close its side, so the normalized request opens a new socket.
        with closing(connection), connection.getresponse() as reply:
            return WireResponse(reply.status, normalize_headers(reply.getheaders()), reply.read())

    serialized = route.handler.handle_count(ConnectionCall(route.backend, message, transmit)).serialize()
    response = connection.response_class(
        SimpleNamespace(makefile=lambda _: io.BytesIO(serialized)), method=method
    )
    response.begin()
    setattr(connection, PENDING_RESPONSE, response)


def send_httpcore(httpcore: Any, original: Any, pool: Any, request: Any) -> Any:
    message = _buffer_httpcore_request(httpcore, request, b"".join(request.stream))
    if not (route := route_request(request.method.decode(), message)):
        return original(pool, request)

    def transmit(sent: WireRequest) -> WireResponse:
        reply = original(pool, _copy_httpcore_request(httpcore, request, sent))
        try:
            return WireResponse(reply.status, normalize_headers(reply.headers), reply.read())
        finally:
            reply.close()

    return _build_httpcore_response(
        httpcore, route.handler.handle_count(ConnectionCall(route.backend, message, transmit))
    )


async def send_httpcore_async(httpcore: Any, original: Any, pool: Any, request: Any) -> Any:
    message = _buffer_httpcore_request(httpcore, request, b"".join([chunk async for chunk in request.stream]))
    if not (route := route_request(request.method.decode(), message)):
        return await original(pool, request)

    async def transmit(sent: WireRequest) -> WireResponse:
        reply = await original(pool, _copy_httpcore_request(httpcore, request, sent))
        try:
            return WireResponse(reply.status, normalize_headers(reply.headers), await reply.aread())
        finally:
            await reply.aclose()

    return _build_httpcore_response(
        httpcore, await route.handler.handle_count_async(ConnectionCall(route.backend, message, transmit))
    )


def read_content(body: Any, encoding: str = "utf-8") -> bytes:
    """Return a request body as bytes. Consumes a file or an iterable."""
    if _is_stream(body):
        chunks = [body.read()] if hasattr(body, "read") else body
        return b"".join(read_content(chunk, encoding) for chunk in chunks)
    return body.encode(encoding) if isinstance(body, str) else bytes(body or b"")


def add_content_length(headers: Mapping[str, str], content: bytes) -> dict[str, str]:
    """Return `headers` with the length of `content` in place of any other framing header."""
    unframed = {name: value for name, value in headers.items() if name.lower() not in _FRAMING_HEADERS}
    return unframed | {"content-length": str(len(content))}


def _is_stream(body: Any) -> bool:
    return body is not None and not isinstance(body, (str, bytes, bytearray, memoryview))


def build_url(scheme: str, host: str, port: int | None, target: str) -> str:
    """`target` is already absolute in a request to a forward proxy."""
    if not target.startswith("/"):
        return target
    authority = f"[{host}]" if ":" in host else host
    is_default_port = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{authority}{'' if is_default_port else f':{port}'}{target}"


def build_http_client_url(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    return build_url(scheme, *compat.get_destination(connection), target)


def build_httpcore_url(url: Any) -> str:
    return build_url(url.scheme.decode(), url.host.decode(), url.port, url.target.decode("latin-1"))


def _buffer_httpcore_request(httpcore: Any, request: Any, content: bytes) -> WireRequest:
    request.stream = httpcore.Request(request.method, request.url, content=content).stream
    return WireRequest(build_httpcore_url(request.url), normalize_headers(request.headers), content)


def _copy_httpcore_request(httpcore: Any, request: Any, sent: WireRequest) -> Any:
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in sent.headers.items()]
    return httpcore.Request(
        request.method, request.url, headers=headers, content=sent.content, extensions=request.extensions
    )


def _build_httpcore_response(httpcore: Any, response: WireResponse) -> Any:
    return httpcore.Response(response.status, headers=response.build_headers(), content=response.content)
