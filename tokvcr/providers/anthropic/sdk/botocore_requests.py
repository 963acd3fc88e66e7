"""Patches botocore's clients: after validation and after a `Stubber`, before signing and retries.

On a client with only botocore's own event handlers, a count that has a fixture skips all of those steps.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.patching.capture import get_generation
from tokvcr.patching.wrappers import wrap_method
from tokvcr.providers.anthropic.sdk import botocore_compat as compat

_GENERATION_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")


def patch(module: ModuleType) -> None:
    compat.wrap_client_methods(module, "BaseClient", _make_api_call, _make_request, _convert_request)
    wrap_method(module.BaseClient, "__getattr__", _get_attribute)


def patch_async(module: ModuleType) -> None:
    compat.wrap_client_methods(
        module, "AioBaseClient", _make_api_call_async, _make_request_async, _convert_request_async
    )


def _make_api_call(original: Any, client: Any, operation_name: str, *args: Any, **kwargs: Any) -> Any:
    if operation_name == "CountTokens" and (result := _replay_count(client, *args, **kwargs)):
        return result
    with _create_generation(client, operation_name):
        return original(client, operation_name, *args, **kwargs)


async def _make_api_call_async(
    original: Any, client: Any, operation_name: str, *args: Any, **kwargs: Any
) -> Any:
    if operation_name == "CountTokens" and (result := _replay_count(client, *args, **kwargs)):
        return result
    with _create_generation(client, operation_name):
        return await original(client, operation_name, *args, **kwargs)


def _replay_count(client: Any, api_params: Any = None, *_: Any, **__: Any) -> Any:
    return _import_calls().replay_parameters(client, api_params)


def _create_generation(client: Any, operation_name: str) -> AbstractContextManager[Any]:
    if _is_generation(client, operation_name) and (handler := state.get_handler()) and handler.is_watching:
        return _import_calls().Generation(handler)  # type: ignore[no-any-return]
    return nullcontext()


def _is_generation(client: Any, operation_name: str) -> bool:
    return (
        operation_name in _GENERATION_OPERATIONS
        and client.meta.service_model.service_name == "bedrock-runtime"
    )


def _make_request(
    original: Any, client: Any, operation_model: Any, request_dict: Any, request_context: Any
) -> Any:
    if operation_model.name in ("CountTokens", "GetInferenceProfile"):
        call = _import_calls().BotoCall(original, client, operation_model, request_dict, request_context)
        return call.run()
    return original(client, operation_model, request_dict, request_context)


async def _make_request_async(
    original: Any, client: Any, operation_model: Any, request_dict: Any, request_context: Any
) -> Any:
    if operation_model.name == "CountTokens":
        call = _import_calls().BotoCall(original, client, operation_model, request_dict, request_context)
        return await call.run_async()
    return await original(client, operation_model, request_dict, request_context)


def _convert_request(
    original: Any, client: Any, api_params: Any, operation_model: Any, *args: Any, **kwargs: Any
) -> Any:
    request_dict = original(client, api_params, operation_model, *args, **kwargs)
    return _watch_generation(client, operation_model, api_params, request_dict)


async def _convert_request_async(
    original: Any, client: Any, api_params: Any, operation_model: Any, *args: Any, **kwargs: Any
) -> Any:
    request_dict = await original(client, api_params, operation_model, *args, **kwargs)
    return _watch_generation(client, operation_model, api_params, request_dict)


def _watch_generation(client: Any, operation: Any, parameters: Any, request_dict: Any) -> Any:
    """Runs at serialization, so that it also sees the calls that a `Stubber` answers."""
    if _is_generation(client, operation.name) and (generation := get_generation()):
        _import_calls().read_generation(generation, client, operation, parameters, request_dict["body"])
    return request_dict


def _get_attribute(original: Any, client: Any, name: str) -> Any:
    try:
        return original(client, name)
    except AttributeError:
        if name != "count_tokens" or client.meta.service_model.service_name != "bedrock-runtime":
            raise
        raise AttributeError(compat.describe_missing_count_tokens()) from None


@cache
def _import_calls() -> Any:
    """A process that uses botocore only for other services does not load the adapter."""
    from tokvcr.providers.anthropic.sdk import botocore_calls

    return botocore_calls
