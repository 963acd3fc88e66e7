"""The anthropic SDK's private names. A missing name is an error that includes the SDK version."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tokvcr.patching.compat import iter_frames
from tokvcr.patching.stainless import StainlessSdk, has_parameter
from tokvcr.patching.wrappers import get_required, require_attributes

SDK = StainlessSdk("anthropic")
_GOOGLE_CREDENTIALS_ATTRIBUTES = {"AnthropicVertex": "credentials", "AnthropicGoogleCloud": "_creds_state"}


def list_class_names(client_type: type) -> list[str]:
    """Return the names of `client_type` and its bases, without the `Async` prefix."""
    return [base.__name__.removeprefix("Async") for base in client_type.__mro__]


def can_count_on_bedrock() -> bool:
    """Before 2.22, `AnthropicBedrock` rejects `count_tokens`."""
    return _get_release() >= (2, 22)


def is_header_merging_case_insensitive() -> bool:
    """0.x sends each spelling of a header name."""
    return _get_release() >= (1, 17) or hasattr(sys.modules["anthropic._base_client"], "build_headers")


def prepare_options(client: Any, options: Any) -> Any:
    """Return a copy with a plain JSON body; awaitable on an async client. Older releases need no copy."""
    if _get_release() < (1, 17) and not hasattr(client, "_copy_and_prepare"):
        return options
    return get_required("anthropic", client, "_copy_and_prepare")(options)


def set_request_id(reply: Any, request_id: str) -> None:
    vars(reply).update(_request_id=request_id, _workspace_id=None)


def has_middleware(client: Any) -> bool:
    return has_parameter("anthropic", "Anthropic.__init__", "middleware") and bool(
        get_required("anthropic", client, "_middleware")
    )


def get_final_handler(client: Any) -> Any:
    """Return the method that sends a request once the middleware has run."""
    return get_required("anthropic", client, "_attempt_request")


def copy_with_final_handler(client: Any, final_handler: Callable[..., Any]) -> Any:
    require_attributes(
        "anthropic", client, "_attempt_request", "_build_middleware_chain", "_middleware_chain"
    )
    client = copy.copy(client)
    client._attempt_request = final_handler
    client._middleware_chain = client._build_middleware_chain()
    return client


def copy_without_middleware(client: Any) -> Any:
    if has_middleware(client):
        client = copy.copy(client)
        client._middleware, client._middleware_chain = (), None
    return client


def copy_without_token(client: Any) -> Any:
    """If a cassette library is loaded, return a copy that shares no Google token with `client`.

    A token from a cassette has expired, and a shared one would keep the token exchange out of the cassette.
    """
    attribute = next(
        filter(None, map(_GOOGLE_CREDENTIALS_ATTRIBUTES.get, list_class_names(type(client)))), None
    )
    if not attribute or not ("vcr.cassette" in sys.modules or "cassetter.cassette" in sys.modules):
        return client
    value, is_wrapped = get_required("anthropic", client, attribute), attribute != "credentials"
    credentials = copy.copy(value.credentials if is_wrapped else value)
    # A token with no expiry was supplied by the user, and may not be refreshable.
    if getattr(credentials, "expiry", None):
        credentials.token = credentials.expiry = None
    client = copy.copy(client)
    setattr(client, attribute, type(value)(credentials) if is_wrapped else credentials)
    return client


def find_thread_history(previous_message_id: str) -> tuple[Mapping[str, Any], list[Any]] | None:
    """Return the creation parameters and messages of the SDK thread that is making this call, if any."""
    for frame in iter_frames("anthropic.lib.threads"):
        state = getattr(frame.f_locals.get("self"), "_state", None)
        if state and getattr(state, "previous_message_id", None) == previous_message_id:
            messages = get_required("anthropic", state, "_stored_messages_to_send_again")({})
            return get_required("anthropic", state, "_thread").created_with, messages
    return None


def _get_release() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["anthropic"].__version__.split(".")[:2]))
