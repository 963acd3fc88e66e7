"""Patches the HTTP libraries. A request that is neither a count nor captured costs one search of its URL.

httpx and requests are patched below a client's hooks and authentication, so the key is what would be sent.
The connection layers intercept any count that gets past those, and capture requests for verification.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.integrations import generation_patches
from tokvcr.patching.capture import get_capture, is_count_url
from tokvcr.patching.compat import HTTPX_SEND_METHOD
from tokvcr.patching.wrappers import require_attributes, wrap_method, wrap_method_if

# The attribute of an `http.client` connection that stores the reply until `getresponse` is called.
PENDING_RESPONSE = "_tokvcr_response"


def patch_httpx(httpx: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return state.bypass_interception.get() or is_count_url(request.url.path)

    for owner, suffix in (("Client", ""), ("AsyncClient", "_async")):
        path = f"{owner}.{HTTPX_SEND_METHOD}(request)"
        _patch(httpx, path, is_relevant, f"http_calls.send_httpx{suffix}")
    generation_patches.patch_httpx(httpx)


def patch_requests(module: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return is_count_url(request.url)

    require_attributes("requests", module, "HTTPAdapter.build_response")
    _patch(module, "HTTPAdapter.send", is_relevant, "http_calls.send_requests")
    generation_patches.patch_requests(module)


def patch_urllib3(module: ModuleType) -> None:
    _patch(module, "HTTPConnectionPool.urlopen", _is_relevant, "connection_calls.send_urllib3", (2, "url"))
    generation_patches.patch_urllib3(module)


def patch_http_client(module: ModuleType) -> None:
    def get_response(original: Any, connection: Any) -> Any:
        return vars(connection).pop(PENDING_RESPONSE, None) or original(connection)

    _patch(module, "HTTPConnection.request", _is_relevant, "connection_calls.send_http_client", (2, "url"))
    wrap_method(module.HTTPConnection, "getresponse", get_response)
    generation_patches.patch_http_client(module)


def patch_httpcore(httpcore: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return _is_relevant(request.url.target.decode("latin-1"))

    _patch(httpcore, "ConnectionPool.handle_request", is_relevant, "connection_calls.send_httpcore")
    path = "AsyncConnectionPool.handle_async_request"
    _patch(httpcore, path, is_relevant, "connection_calls.send_httpcore_async")
    generation_patches.patch_httpcore(httpcore)
    import inspect

    # respx binds arguments with `getfullargspec`, which ignores `__wrapped__`.
    for method in (httpcore.ConnectionPool.handle_request, httpcore.AsyncConnectionPool.handle_async_request):
        method.__signature__ = inspect.signature(method)


def patch_aiohttp(module: ModuleType) -> None:
    def is_relevant(req: Any) -> bool:
        return _is_relevant(req.url.path)

    path = "BaseConnector.connect(req, traces, timeout)"
    _patch(module, path, is_relevant, "aiohttp_calls.connect_async", (1, "req"))


def _patch(
    module: ModuleType,
    path: str,
    is_relevant: Callable[[Any], bool],
    adapter_name: str,
    parameter: tuple[int, str] = (1, "request"),
) -> None:
    """Route relevant calls of the method at `path` to `adapter(module, original, *args, **kwargs)`."""

    def call_adapter(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _import_adapter(adapter_name)(module, original, *args, **kwargs)

    is_async = adapter_name.endswith("_async")
    wrap_method_if(module, path, parameter, is_relevant, call_adapter, is_async=is_async)


@cache
def _import_adapter(name: str) -> Any:
    """The adapters import msgspec, which a process that never counts must not load."""
    module_name, function_name = name.split(".")
    return getattr(import_module(f"{__package__}.{module_name}"), function_name)


def _is_relevant(url: object) -> bool:
    return is_count_url(url) or get_capture() is not None
