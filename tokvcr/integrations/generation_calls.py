"""The adapter for generation requests that are made with plain HTTP."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from tokvcr import state
from tokvcr.core import registry
from tokvcr.core.calls import ClientConfig
from tokvcr.core.json_types import parse_json
from tokvcr.core.protocols import Backend
from tokvcr.core.request import CountRequest
from tokvcr.integrations.connection_calls import (
    build_http_client_url,
    build_httpcore_url,
    build_url,
)
from tokvcr.integrations.generations import Generation, UntrackedError, check_messages
from tokvcr.manifests import DEFAULT_BACKEND, MAX_TOKENS_PATHS, OTHER_VENDOR_REASON, UNTRACKED_ENDPOINTS
from tokvcr.patching import compat
from tokvcr.patching.capture import WireRequest, get_generation, normalize_headers

# A function that returns the request. Its `content` is `None` if reading would consume the body.
type RequestReader = Callable[[], WireRequest]


def observe(read: RequestReader, send: Callable[[], Any]) -> Any:
    if not (generation := _start_generation(read)):
        return send()
    with generation:
        return generation.check_response(send())


async def observe_async(read: RequestReader, send: Callable[[], Awaitable[Any]]) -> Any:
    if not (generation := _start_generation(read)):
        return await send()
    with generation:
        return generation.check_response(await send())


def _start_generation(read: RequestReader) -> _HttpGeneration | None:
    """Return `None` for other traffic, and for a call that a higher layer reports."""
    if (outer := get_generation()) and not _is_gateway_call(outer, read):
        with suppress(Exception):
            outer.sent_content = read().content or outer.sent_content
        return None
    # A lazily awaited call may start after its test has finished.
    if not (handler := state.get_handler()):
        return None
    generation = _HttpGeneration(handler)
    with generation.handle_errors():
        if not generation.read_message(read()):
            return None
    return generation


def _is_gateway_call(outer: Generation, read: RequestReader) -> bool:
    """Whether an in-process gateway answers `outer` with a call to another provider's API."""
    if isinstance(outer, _HttpGeneration):
        with suppress(Exception):
            message = read()
            backend = registry.match_generation(message.url, message.headers)
            return backend is not None and registry.get_vendor(backend.name) != outer.vendor
    return False


class _FailedRequests:
    """The requests of the current test and `watch()` block whose last attempt failed or was redirected."""

    _owner: tuple[object, object] = (None, None)
    _keys: set[int]

    def get_keys(self) -> set[int]:
        session = state.get_current_session()
        if self._owner[0] is not session.scope or self._owner[1] is not session.watchers:
            self._keys, self._owner = set(), (session.scope, session.watchers)
        return self._keys


_failed_requests = _FailedRequests()


class _HttpGeneration(Generation):
    """Retry loops are above this layer, so a repetition of a failed request is taken for a retry."""

    # `None` for an unsupported API.
    vendor: str | None = None
    _key: int | None = None
    _has_succeeded = False

    def read_message(self, message: WireRequest) -> bool:
        """Return whether `message` is a generation request."""
        if backend := registry.match_generation(message.url, message.headers):
            self.vendor = registry.get_vendor(backend.name)
            # An error must not fail the `watch()` block of a project that does not count with the provider.
            self._has_watchers = self._has_watchers and self._handler.is_adopted(backend.name)
            return self._read_requests(backend, message)
        if reason := _match_untracked_endpoint(message):
            self._detect_retry(reason, message.content)
            self.mark_untracked(reason)
        return reason is not None

    def check_response(self, response: Any) -> Any:
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        # `http.client` returns its response from another method.
        self._has_succeeded = not isinstance(status, int) or status < 300
        return response

    def finish(self) -> None:
        if self._key is not None:
            (self._failed_keys.discard if self._has_succeeded else self._failed_keys.add)(self._key)
        super().finish()

    def _detect_retry(self, *identity: object) -> None:
        self._key, self._failed_keys = hash(identity), _failed_requests.get_keys()
        self.is_retry = self._key in self._failed_keys

    def _read_requests(self, backend: Backend, message: WireRequest) -> bool:
        if message.content is None:
            raise UntrackedError(
                "tokens.watch() cannot count a request whose body is an iterator or a form. Pass bytes."
            )

        def decode(content: bytes) -> list[CountRequest]:
            return backend.decode_generation(message.url, message.headers, content)

        def list_differences(content: bytes) -> list[str]:
            is_equal = content == message.content or decode(content) == decode(message.content)
            return [] if is_equal else ["the body was changed"]

        requests = decode(message.content)
        # An application's own API may have the same path.
        if not any(request.model for request in requests):
            return False
        self._detect_retry(message.content, *((request.model, request.betas) for request in requests))
        provider = registry.get_provider(backend.name)
        if not all(provider.supports_model(request.model, backend.name) for request in requests):
            self.mark_untracked(OTHER_VENDOR_REASON)
            return True
        # The application's URL and credentials may be those of a mock, so the environment decides.
        config = ClientConfig(third_party_host=self._find_third_party_host(backend, message.url))
        for request in requests:
            check_messages(request)
            max_tokens = _get_max_tokens(request.body) or _get_max_tokens(parse_json(message.content))
            self.add_request(request, config, max_tokens)
        self.list_differences = list_differences
        return True

    def _find_third_party_host(self, backend: Backend, url: str) -> str | None:
        # Gateways of the default provider have always been counted on the backend's own endpoint.
        if self.vendor == registry.get_vendor(DEFAULT_BACKEND) or not backend.is_custom_endpoint(url):
            return None
        return urlsplit(url).hostname if self._handler.is_third_party_host(url, backend.name) else None


def _match_untracked_endpoint(message: WireRequest) -> str | None:
    path = message.url.partition("?")[0]
    for suffix, (reason, fields) in UNTRACKED_ENDPOINTS.items():
        if path.endswith(suffix):
            # The path alone is ambiguous: a survey service also has `/responses`.
            is_match = message.content is None or re.search(f'"(?:{fields})"'.encode(), message.content)
            return reason if is_match else None
    return None


def _get_max_tokens(body: Any) -> int | None:
    for path in MAX_TOKENS_PATHS:
        value = body
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, int):
            return value
    return None


def peek_content(body: Any, encoding: str = "utf-8") -> bytes | None:
    """Return a request body as bytes, or `None` if that would consume it."""
    if isinstance(body, str):
        return body.encode(encoding)
    if body is None or isinstance(body, bytes | bytearray | memoryview):
        return bytes(body or b"")
    # The in-memory stream of httpx and httpcore can be iterated repeatedly.
    if type(body).__name__ == "ByteStream":
        return b"".join(body)
    if not (hasattr(body, "seekable") and body.seekable()):
        return None
    position = body.tell()
    try:
        return peek_content(body.read(), encoding)
    finally:
        body.seek(position)


def _build_message(url: object, headers: Mapping[Any, Any] | None, content: bytes | None) -> WireRequest:
    return WireRequest(str(url), normalize_headers((headers or {}).items()), content)


def read_httpx(client: Any, request: Any) -> WireRequest:
    return _build_message(request.url, request.headers, peek_content(request.stream))


def read_httpcore(pool: Any, request: Any) -> WireRequest:
    headers = normalize_headers(request.headers)
    return WireRequest(build_httpcore_url(request.url), headers, peek_content(request.stream))


def read_requests(session: Any, request: Any, *_: Any, **__: Any) -> WireRequest:
    return _build_message(request.url, request.headers, peek_content(request.body))


def read_urllib3(
    pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *_: Any, **__: Any
) -> WireRequest:
    absolute_url = build_url(pool.scheme, pool.host, pool.port, url)
    return _build_message(absolute_url, pool.headers if headers is None else headers, peek_content(body))


def read_http_client(
    connection: Any, method: str, url: str, body: Any = None, headers: Any = None, **_: Any
) -> WireRequest:
    return _build_message(build_http_client_url(connection, url), headers, peek_content(body, "latin-1"))


def read_urllib(opener: Any, http_class: Any, req: Any, **_: Any) -> WireRequest:
    return _build_message(req.full_url, dict(req.header_items()), peek_content(req.data))


def read_aiohttp(session: Any, url: str, options: Mapping[str, Any]) -> WireRequest:
    has_json = options.get("json") is not None
    body = session.json_serialize(options["json"]) if has_json else options.get("data")
    call_headers = options.get("headers") or {}
    pairs = call_headers.items() if isinstance(call_headers, Mapping) else call_headers
    # An iterator of pairs can be read only once.
    if iter(pairs) is pairs:
        raise UntrackedError("tokens.watch() cannot count a request whose headers are an iterator.")
    headers = normalize_headers(session.headers.items()) | normalize_headers(pairs)
    return WireRequest(compat.add_aiohttp_query(url, options.get("params")), headers, peek_content(body))
