"""Defers the construction of aiplatform's clients, and has their and gRPC's private names."""

import asyncio
import re
import sys
from collections.abc import Awaitable
from functools import cache
from importlib import import_module
from typing import Any

from tokvcr import state
from tokvcr.core.request import ApiError
from tokvcr.patching.capture import DryRunStop, WireRequest, get_capture, get_generation, normalize_headers
from tokvcr.patching.deferred_init import create_instance, defer_init, finish_init, get_factory
from tokvcr.patching.mock_detection import is_mock
from tokvcr.patching.wrappers import get_required, raise_unsupported_sdk, require_attributes, wrap_method

_PACKAGE = "google.cloud.aiplatform_v1"
_DRY_RUN_DETAILS = "tokvcr stopped a dry run"
_GRPC_CODES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND"}
# The REST transports put this before the service's message. It names the host and the project.
_METHOD_AND_URL_PATTERN = re.compile(r"\A[A-Z]+ https?://\S+: ")


# Cached, since each provider that uses this client calls it.
@cache
def patch_client(client_type: Any) -> None:
    wrap_method(client_type, "__init__", _init_client)
    client_type.__getattr__ = _get_attribute
    _wrap_grpc_calls(import_module("grpc._channel"), import_module("grpc.aio._call"))


def _init_client(original: Any, client: Any, **kwargs: Any) -> None:
    """Defer the constructor's search for credentials, which may reach the metadata server."""
    transport = kwargs.get("transport")
    needs_search = kwargs.get("credentials") is None and (transport is None or isinstance(transport, str))
    if (
        not needs_search
        or not (handler := state.get_handler())
        or is_mock(sys.modules["google.auth"].default)
    ):
        original(client, **kwargs)
        return
    restore_environment = handler.snapshot_environment()

    def create_client() -> Any:
        with restore_environment():
            return create_instance(type(client), original, **kwargs)

    client._transport = _DeferredTransport(client, transport or "grpc")
    if getattr(client, "transport", None) is not client._transport:
        raise_unsupported_sdk(_PACKAGE, f"{type(client).__name__}._transport")
    defer_init(client, create_client)


def _get_attribute(client: Any, name: str) -> Any:
    """A placeholder lacks the private attributes that the constructor sets."""
    if name.startswith("_") and not name.startswith("__"):
        finish_init(client)
    return object.__getattribute__(client, name)


class _DeferredTransport:
    def __init__(self, client: Any, kind: str) -> None:
        self._owner, self.kind = client, kind

    def close(self) -> Any:
        if not get_factory(self._owner):
            return self._owner.transport.close()
        return asyncio.sleep(0) if "async" in self.kind else None

    def __getattr__(self, name: str) -> Any:
        # With debug logging enabled, the async client's constructor probes for credentials.
        if name.startswith("__") or (name == "_credentials" and get_factory(self._owner)):
            raise AttributeError(name)
        finish_init(self._owner)
        return getattr(self._owner.transport, name)


def _get_sync_client(client: Any) -> Any:
    """An async client delegates its construction to a sync one."""
    is_async = any(base.__name__.endswith("ServiceAsyncClient") for base in type(client).__mro__)
    return get_required(_PACKAGE, client, "_client") if is_async else client


def find_package(value: Any) -> str | None:
    """Return the versioned package of an aiplatform client or message, and `None` for any other object."""
    modules = (base.__module__ for base in type(value).__mro__)
    return next((".".join(name.split(".")[:3]) for name in modules if name.startswith(_PACKAGE)), None)


def is_deferred(client: Any) -> bool:
    return get_factory(_get_sync_client(client)) is not None


def is_closed_error(error: object) -> bool:
    return isinstance(error, ValueError) and "closed channel" in str(error)


def get_credentials(client: Any) -> Any:
    """Return `None` for a client whose construction is deferred."""
    return None if is_deferred(client) else get_required(_PACKAGE, client.transport, "_credentials")


def prepare_client(client: Any) -> None:
    """Construct `client` if that was deferred, and fetch its token."""
    finish_init(_get_sync_client(client))
    credentials = client.transport.kind.startswith("grpc") and get_credentials(client)
    # gRPC would fetch the token in a thread of its own, where a cassette could answer.
    if credentials and not credentials.valid:
        credentials.refresh(import_module("google.auth.transport.requests").Request())


def is_mocked(client: Any, method_name: str) -> bool:
    transport = client.transport
    # Google's own examples patch the `__call__` of the transport's stub.
    return not isinstance(transport, _DeferredTransport) and (
        is_mock(transport) or is_mock(type(getattr(transport, method_name)).__call__)
    )


def parse_error(error: Any) -> ApiError | None:
    """Return `None` unless the service responded with `error`."""
    if not isinstance(status := getattr(error, "code", None), int):
        return None
    name = getattr(error.grpc_status_code, "name", "")
    return ApiError(int(status), name, _METHOD_AND_URL_PATTERN.sub("", str(error.message)))


def build_error(client: Any, error: ApiError) -> Any:
    exceptions = sys.modules["google.api_core.exceptions"]
    # gRPC has several codes for a 400, and REST one class. Either may have recorded the fixture.
    codes = sys.modules["grpc"].StatusCode.__members__
    code = codes.get(error.type) or codes.get(_GRPC_CODES.get(error.status))
    if code and client.transport.kind.startswith("grpc"):
        return exceptions.from_grpc_status(code, error.message)
    return exceptions.from_http_status(error.status, error.message)


def get_host(transport: Any) -> str:
    # This is set for a user-supplied channel, whose target may differ from `transport.host`.
    if not get_required(_PACKAGE, transport, "_ignore_credentials"):
        return str(transport.host)
    channel = transport.grpc_channel
    # Each `grpc.intercept_channel` adds a level.
    while not hasattr(channel, "target"):
        channel = get_required("grpc", channel, "_channel")
    # A method on a sync channel, and an attribute on an async one.
    target = channel.target() if callable(channel.target) else channel.target
    return str(target.decode().rpartition("/")[2])


def has_interceptors(transport: Any) -> bool:
    """Return whether `transport` has an interceptor other than the library's own."""
    if isinstance(transport, _DeferredTransport):
        return False
    if transport.kind == "grpc":
        return type(transport.grpc_channel).__module__ != "grpc._channel"
    if transport.kind == "grpc_asyncio":
        interceptors = get_required("grpc", transport.grpc_channel, "_unary_unary_interceptors")
    else:
        interceptors = [get_required(_PACKAGE, transport, "_interceptor")]
    return any(not type(interceptor).__module__.startswith("google.") for interceptor in interceptors)


def get_field(message: Any, name: str) -> Any:
    """The library accepts a message or a dict."""
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)


# Cached, since aiplatform's v1 and v1beta1 packages share gRPC.
@cache
def _wrap_grpc_calls(channel_module: Any, call_module: Any) -> None:
    """Capture each unary call below its interceptors."""
    require_attributes(
        "grpc", channel_module, "_UnaryUnaryMultiCallable._prepare(request, timeout, metadata)"
    )
    require_attributes("grpc", call_module, "UnaryUnaryCall.__init__(request, deadline, metadata)")
    wrap_method(channel_module._UnaryUnaryMultiCallable, "_prepare", _capture_call)
    wrap_method(call_module.UnaryUnaryCall, "__init__", _capture_async_call)


def _capture_call(
    original: Any, call: Any, request: Any, timeout: Any, metadata: Any, *args: Any, **kwargs: Any
) -> Any:
    if capture := get_capture():
        url, content = getattr(request, "endpoint", ""), _encode_content(request)
        if content and not hasattr(request, "http_body"):
            url = f"//{_get_target(call, args)}/{url}:countTokens"
        capture.add_request(WireRequest(url, normalize_headers(metadata or ()), content or b""))
    elif generation := get_generation():
        generation.sent_content = _encode_content(request) or generation.sent_content
    return original(call, request, timeout, metadata, *args, **kwargs)


def _get_target(call: Any, args: tuple[Any, ...]) -> str:
    """A sync call has its channel's target. An async one takes the channel as an argument."""
    targets = (getattr(call, "_target", None), *(getattr(argument, "target", None) for argument in args))
    return next((target.decode().rpartition("/")[2] for target in targets if isinstance(target, bytes)), "")


def _encode_content(request: Any) -> Any:
    """Return the JSON body of an aiplatform request as bytes, and `None` for any other message."""
    if hasattr(request, "http_body"):
        return request.http_body.data
    is_gemini = hasattr(request, "contents") and find_package(request)
    return type(request).to_json(request).encode() if is_gemini else None


def _capture_async_call(
    original: Any, call: Any, request: Any, deadline: Any, *args: Any, **kwargs: Any
) -> None:
    try:
        _capture_call(original, call, request, deadline, *args, **kwargs)
    except DryRunStop:
        # The callbacks of grpc.aio's interceptor task handle only this error type.
        aio, code = import_module("grpc.aio"), import_module("grpc").StatusCode.CANCELLED
        raise aio.AioRpcError(code, aio.Metadata(), aio.Metadata(), _DRY_RUN_DETAILS) from None


async def restore_dry_run_stop(call: Awaitable[Any]) -> Any:
    """Await `call`, and raise `DryRunStop` in place of the error that `_capture_async_call` substitutes."""
    try:
        return await call
    except Exception as error:
        if getattr(error, "message", None) == _DRY_RUN_DETAILS:
            raise DryRunStop from None
        raise
