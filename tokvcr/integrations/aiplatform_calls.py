"""The provider-independent part of the adapters for aiplatform's clients, above gRPC and REST."""

import copy
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType, ModuleType
from typing import Any, Self

from tokvcr import state
from tokvcr.core.calls import Call
from tokvcr.core.request import CountRequest
from tokvcr.integrations.generations import Generation
from tokvcr.patching import aiplatform
from tokvcr.patching.wrappers import require_attributes, wrap_method

# Takes the call's message, or its flattened arguments, and its keyword arguments.
type GenerationReader = Callable[[Generation, Any, dict[str, Any]], None]


class AiplatformCall(Call):
    method_name: str
    # The fields of the request message that the method also takes as keyword arguments.
    flattened_fields: tuple[str, ...]

    def __init__(self, original: Any, client: Any, message: Any, kwargs: dict[str, Any]) -> None:
        self.original, self.client, self.message, self.kwargs = original, client, message, kwargs

    @classmethod
    def patch_service(cls, module: ModuleType, service: str) -> None:
        """Route `method_name` of the sync and the async client of `service` through this class."""
        parameters = ", ".join(("request", *cls.flattened_fields, "metadata"))
        for name, is_async in _list_clients(service):
            path = f"{name}.{cls.method_name}({parameters})"
            require_attributes(module.__name__.partition(".services")[0], module, path)
            route = partial(cls._route_request, is_async)
            wrap_method(getattr(module, name), cls.method_name, route, is_async=is_async)
        aiplatform.patch_client(getattr(module, f"{service}Client"))

    @classmethod
    def _route_request(
        cls, is_async: bool, original: Any, client: Any, request: Any = None, **kwargs: Any
    ) -> Any:
        call = cls(original, client, request, kwargs)
        # The library rejects a call that has both a message and flattened arguments.
        is_valid = request is None or all(kwargs.get(name) is None for name in cls.flattened_fields)
        if (
            is_valid
            and (handler := state.get_handler())
            and call.is_count()
            and not aiplatform.is_mocked(client, cls.method_name)
        ):
            # An iterator could be read only once.
            kwargs["metadata"] = tuple(kwargs.get("metadata", ()))
            return handler.handle_count_async(call) if is_async else handler.handle_count(call)
        return original(client, request, **kwargs)

    @abstractmethod
    def is_count(self) -> bool: ...

    def has_request_hooks(self) -> bool:
        return aiplatform.has_interceptors(self.client.transport)

    def send_dry_run(self, request: CountRequest) -> Any:
        # An interceptor may mutate the message, so it gets a copy.
        message, kwargs = copy.deepcopy(self.message), self.kwargs | {"retry": None}
        return self.original(self.client, message, **kwargs)

    def send(self) -> Any:
        aiplatform.prepare_client(self.client)
        return self.original(self.client, self.message, **self.kwargs)

    def send_unmodified(self) -> Any:
        """Like `send`, but fetches no token, and stops as a dry run does on every transport."""
        result = self.original(self.client, self.message, **self.kwargs)
        return aiplatform.restore_dry_run_stop(result) if isinstance(result, CoroutineType) else result

    def get_argument(self, name: str) -> Any:
        return aiplatform.get_field(self.kwargs if self.message is None else self.message, name)

    def copy_with_message(self, message: Any) -> Self:
        return type(self)(self.original, self.client, message, self.select_options())

    def select_options(self) -> dict[str, Any]:
        """Return the keyword arguments that are not fields of the message."""
        return {name: value for name, value in self.kwargs.items() if name not in self.flattened_fields}


def patch_generation(module: ModuleType, method_name: str, read: GenerationReader) -> None:
    """Report the calls to `method_name` of the prediction clients, and to its streaming form."""
    for client_name, is_async in _list_clients("PredictionService"):
        for name in (method_name, f"stream_{method_name}"):
            if hasattr(client_type := getattr(module, client_name), name):
                # The async streaming methods are plain functions that return an awaitable.
                is_coroutine = is_async and name == method_name
                wrap_method(client_type, name, partial(_route_call, read, is_async), is_async=is_coroutine)


def _list_clients(service: str) -> list[tuple[str, bool]]:
    """Return the name of each client class, and whether it is async."""
    return [(f"{service}Client", False), (f"{service}AsyncClient", True)]


def _route_call(
    read: GenerationReader, is_async: bool, original: Any, client: Any, /, *args: Any, **kwargs: Any
) -> Any:
    send = partial(original, client, *args, **kwargs)
    if not ((handler := state.get_handler()) and handler.is_watching):
        return send()
    message = args[0] if args else kwargs.get("request")

    def start_generation() -> Generation:
        generation = Generation(handler)
        with generation.handle_errors():
            read(generation, kwargs if message is None else message, kwargs)
        return generation

    if is_async:
        return _send_async(start_generation, send)
    with start_generation():
        return send()


async def _send_async(start: Callable[[], Generation], send: Callable[[], Awaitable[Any]]) -> Any:
    with start():
        return await send()
