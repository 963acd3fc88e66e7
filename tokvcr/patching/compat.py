"""The private names of the standard library, httpx, urllib3 and aiohttp."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from tokvcr.patching.wrappers import get_required

# The method of an httpx client that runs after its hooks and authentication.
HTTPX_SEND_METHOD = "_send_single_request"


def iter_frames(*module_prefixes: str) -> Iterator[FrameType]:
    """Yield each calling frame whose module name starts with one of `module_prefixes`, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(module_prefixes):
            yield frame


def get_mock_target(mock: Any) -> Any:
    return mock.side_effect or get_required("unittest.mock", mock, "_mock_wraps")


def get_destination(connection: Any) -> tuple[str, int | None]:
    """Return the host and port of an `http.client` connection, beyond any proxy tunnel."""
    if host := get_required("http.client", connection, "_tunnel_host"):
        return host, get_required("http.client", connection, "_tunnel_port")
    return connection.host, connection.port


def get_transport(http_client: Any, url: Any) -> Any:
    """Return the transport with which an httpx or httpx2 client sends to `url`."""
    package = "httpx2" if "httpx2" in sys.modules else "httpx"
    if get_required(package, http_client, "_mounts"):
        return get_required(package, http_client, "_transport_for_url")(url)
    return get_required(package, http_client, "_transport")


def build_aiohttp_url(session: Any, url: Any) -> str:
    """Resolve `url` against the `base_url` of `session`. aiohttp itself reports an invalid URL."""
    if getattr(session, "_base_url", None) is None:
        return str(url)
    try:
        return str(session._build_url(url))
    except TypeError, ValueError:
        return ""


def add_aiohttp_query(url: str, parameters: Any) -> str:
    return str(sys.modules["yarl"].URL(url).extend_query(parameters)) if parameters else url


def get_aiohttp_request_manager(module: Any) -> Any:
    """Return the class that makes a coroutine both awaitable and an async context manager."""
    return get_required("aiohttp", module, "_RequestContextManager")


def set_aiohttp_content(request: Any, content: bytes) -> None:
    get_required("aiohttp", request, "_body")
    request._body = sys.modules["aiohttp"].BytesPayload(content)


# A mock may lack the names below. If a library renames one, recording fails with "a mock answered".


def get_urllib3_pool(response: Any) -> Any:
    return getattr(response, "_pool", None)


def get_aiohttp_protocol(response: Any) -> Any:
    return getattr(response, "_protocol", None)


def get_inner_stream(stream: Any) -> Any:
    return getattr(stream, "_stream", None)


def get_aiohttp_response(stream: Any) -> Any:
    return getattr(stream, "_aiohttp_response", None)
