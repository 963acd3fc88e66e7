"""Lets a Bedrock client be created with no region, and without requesting instance metadata credentials."""

from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.core.calls import await_if_needed, run_sync
from tokvcr.patching.deferred_init import defer_init, get_factory
from tokvcr.patching.wrappers import require_attributes, wrap_method
from tokvcr.providers.anthropic.sdk import botocore_compat as compat

_SERVICES = ("bedrock-runtime", "bedrock")
_NETWORK_PROVIDERS = ("iam-role", "container-role")
_REPLAYABLE_OPERATIONS = ("CountTokens", "GetInferenceProfile")
_is_creating_client: ContextVar[bool] = ContextVar("tokvcr.is_creating_client", default=False)


def patch(module: ModuleType) -> None:
    paths = ("Session.create_client(service_name, region_name)", "Session.get_credentials")
    require_attributes("botocore", module, *paths)
    wrap_method(module.Session, "create_client", partial(_create_client, False))
    wrap_method(module.Session, "get_credentials", partial(_get_credentials, False))


def patch_async(module: ModuleType) -> None:
    require_attributes("aiobotocore", module, "AioSession.get_credentials")
    compat.wrap_async_client_factory(module, partial(_create_client, True))
    wrap_method(module.AioSession, "get_credentials", partial(_get_credentials, True), is_async=True)


def _create_client(
    is_async: bool,
    original: Any,
    session: Any,
    service_name: str,
    region_name: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if service_name not in _SERVICES or not state.get_handler():
        return original(session, service_name, region_name, *args, **kwargs)

    async def create_in_region(region: Any) -> Any:
        token = _is_creating_client.set(True)
        try:
            return await await_if_needed(original(session, service_name, region, *args, **kwargs))
        finally:
            _is_creating_client.reset(token)

    async def create_or_defer() -> Any:
        try:
            return await create_in_region(region_name)
        except compat.get_exceptions().NoRegionError:
            client = await create_in_region(compat.PLACEHOLDER_REGION)
        defer_init(client, partial(create_in_region, region_name))
        compat.wrap_api_call(client, partial(_make_api_call_async if is_async else _make_api_call, client))
        return client

    return create_or_defer() if is_async else run_sync(create_or_defer())


def _make_api_call(client: Any, original: Any, operation: str, parameters: Any) -> Any:
    run_sync(_finish_client_init(client, operation, is_async=False))
    return original(operation, parameters)


async def _make_api_call_async(client: Any, original: Any, operation: str, parameters: Any) -> Any:
    await _finish_client_init(client, operation, is_async=True)
    return await original(operation, parameters)


async def _finish_client_init(client: Any, operation: str, *, is_async: bool) -> None:
    """Unless `operation` is replayed, look up the region again, or raise `NoRegionError`."""
    handler, factory = state.get_handler(), get_factory(client)
    is_replayable = operation in _REPLAYABLE_OPERATIONS
    if not factory or (is_replayable and handler and not handler.is_recording):
        return
    try:
        real_client = await factory()
    except compat.get_exceptions().NoRegionError:
        # While recording, a count may have its fixture already.
        if is_replayable:
            return
        raise
    if is_async:
        real_client = await real_client.__aenter__()
    # A concurrent call may have finished first.
    is_placeholder = get_factory(client) is not None
    unused_endpoint = compat.get_endpoint(client if is_placeholder else real_client)
    if is_placeholder:
        compat.copy_client_state(client, real_client)
    if is_async:
        # The caller's `async with` closes the other endpoint.
        await unused_endpoint.close()


def _get_credentials(is_async: bool, original: Any, session: Any) -> Any:
    if not _is_creating_client.get() or compat.get_cached_credentials(session) is not None:
        return original(session)

    async def load_local_credentials() -> Any:
        for provider in session.get_component("credential_provider").providers:
            if provider.METHOD not in _NETWORK_PROVIDERS and (
                credentials := await await_if_needed(provider.load())
            ):
                compat.set_cached_credentials(session, credentials)
                return credentials
        return (_AsyncDeferredCredentials if is_async else _DeferredCredentials)(session)

    return load_local_credentials() if is_async else run_sync(load_local_credentials())


class _DeferredCredentials:
    """Queries the providers that need a network only when a request is signed."""

    method = "deferred"
    account_id = None

    def __init__(self, session: Any) -> None:
        self._session = session

    def get_deferred_property(self, name: str) -> Any:
        return lambda: getattr(compat.get_cached_credentials(self._session), name, None)

    def get_frozen_credentials(self) -> Any:
        return _freeze_credentials(self._session.get_credentials())

    def __getattr__(self, name: str) -> Any:
        if name not in ("access_key", "secret_key", "token"):
            raise AttributeError(name)
        return getattr(self.get_frozen_credentials(), name)


class _AsyncDeferredCredentials(_DeferredCredentials):
    async def get_account_id(self) -> Any:
        return self.get_deferred_property("account_id")()

    async def get_frozen_credentials(self) -> Any:
        return await _freeze_credentials(await self._session.get_credentials())


def _freeze_credentials(credentials: Any) -> Any:
    if credentials is None:
        raise compat.get_exceptions().NoCredentialsError()
    return credentials.get_frozen_credentials()
