"""Observes generation requests in the HTTP libraries, above mocks and cassettes. No request is modified."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.patching import compat
from tokvcr.patching.capture import is_generation_url
from tokvcr.patching.wrappers import require_attributes, wrap_method, wrap_method_if


def patch_httpx(httpx: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return request.method == "POST" and _is_observed(request.url.path)

    _patch(httpx, f"Client.{compat.HTTPX_SEND_METHOD}", is_relevant, "read_httpx")
    _patch(httpx, f"AsyncClient.{compat.HTTPX_SEND_METHOD}", is_relevant, "read_httpx", is_async=True)


def patch_httpcore(httpcore: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return request.method == b"POST" and _is_observed(request.url.target.decode("latin-1"))

    _patch(httpcore, "ConnectionPool.handle_request", is_relevant, "read_httpcore")
    _patch(httpcore, "AsyncConnectionPool.handle_async_request", is_relevant, "read_httpcore", is_async=True)


def patch_requests(module: ModuleType) -> None:
    def is_relevant(request: Any) -> bool:
        return request.method == "POST" and _is_observed(request.url)

    _patch(module, "Session.send", is_relevant, "read_requests")


def patch_urllib3(module: ModuleType) -> None:
    _patch_connection(module, "HTTPConnectionPool.urlopen", "read_urllib3")


def patch_http_client(module: ModuleType) -> None:
    _patch_connection(module, "HTTPConnection.request", "read_http_client")


def patch_urllib(module: ModuleType) -> None:
    def is_relevant(req: Any) -> bool:
        return req.get_method() == "POST" and _is_observed(req.selector)

    _patch(module, "AbstractHTTPHandler.do_open", is_relevant, "read_urllib", (2, "req"))


def patch_aiohttp(module: ModuleType) -> None:
    """Patch the public methods, since cassettes and mocks replace `_request`."""

    def observe(original: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
        # A session's `base_url` may contain the start of the path.
        url = compat.build_aiohttp_url(session, args[-1] if args else kwargs.get("url"))
        if not _is_observed(url):
            return original(session, *args, **kwargs)
        call = _import_calls()
        read, send = (
            partial(call.read_aiohttp, session, url, kwargs),
            partial(original, session, *args, **kwargs),
        )
        return compat.get_aiohttp_request_manager(module)(call.observe_async(read, send))

    def observe_request(original: Any, session: Any, method: str, url: Any, **kwargs: Any) -> Any:
        if method.upper() != "POST":
            return original(session, method, url, **kwargs)
        return observe(original, session, method, url, **kwargs)

    require_attributes("aiohttp", module, "ClientSession.post", "ClientSession.request")
    wrap_method(module.ClientSession, "post", observe)
    wrap_method(module.ClientSession, "request", observe_request)


def patch_cassetter_requests(module: ModuleType) -> None:
    _patch_after_install(module, "RequestsInterceptor", patch_requests, "requests.sessions")


def patch_cassetter_urllib3(module: ModuleType) -> None:
    _patch_after_install(module, "Urllib3Interceptor", patch_urllib3, "urllib3.connectionpool")


def _patch_after_install(
    module: ModuleType, class_name: str, patch: Callable[[ModuleType], None], library_name: str
) -> None:
    """cassetter wraps the observed method, so wrap its wrapper. Its `uninstall` removes both."""

    def install(original: Any, interceptor: Any) -> None:
        original(interceptor)
        patch(import_module(library_name))

    require_attributes("cassetter", module, f"{class_name}.install")
    wrap_method(getattr(module, class_name), "install", install)


def _patch(
    module: ModuleType,
    path: str,
    is_relevant: Callable[[Any], bool],
    reader_name: str,
    parameter: tuple[int, str] = (1, "request"),
    *,
    is_async: bool = False,
) -> None:
    """Observe relevant calls of the method at `path`. The reader takes the method's arguments."""

    observe = partial(_observe_call, reader_name, is_async)
    wrap_method_if(module, path, parameter, is_relevant, observe, is_async=is_async)


def _patch_connection(module: ModuleType, path: str, reader_name: str) -> None:
    """Like `_patch`, for a method whose first parameters are `method` and `url`."""

    def observe_post(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (args[1] if len(args) > 1 else kwargs["method"]).upper() != "POST":
            return original(*args, **kwargs)
        return _observe_call(reader_name, False, original, *args, **kwargs)

    wrap_method_if(module, path, (2, "url"), _is_observed, observe_post)


def _observe_call(reader_name: str, is_async: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    calls = _import_calls()
    read = partial(getattr(calls, reader_name), *args, **kwargs)
    return (calls.observe_async if is_async else calls.observe)(read, partial(original, *args, **kwargs))


@cache
def _import_calls() -> Any:
    """The adapter imports msgspec, which a process that observes no request must not load."""
    return import_module(f"{__package__}.generation_calls")


def _is_observed(url: object) -> bool:
    return is_generation_url(url) and bool((handler := state.get_handler()) and handler.is_watching)
