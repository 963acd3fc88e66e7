"""Lets a test's mock below a patch point answer a count that has no fixture. It sends nothing."""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from tokvcr.core.calls import MockProbe, await_if_needed
from tokvcr.patching.capture import Capture, DryRunStop, bypass_interception
from tokvcr.patching.deferred_init import finish_init
from tokvcr.patching.mock_detection import is_mock
from tokvcr.providers.anthropic.sdk.botocore_compat import get_credentials
from tokvcr.providers.anthropic.sdk.client_config import get_client_backend

_RESPONSE_EVENT = "response-received.bedrock-runtime.CountTokens"
# In botocore's request context: the responses of all attempts.
_RESPONSES_KEY = "tokvcr.responses"


def find_botocore_probe(call: Any) -> MockProbe | None:
    """A `before-send` handler can return a response, and mocked credentials can raise."""
    return partial(_probe_botocore, call) if call.has_request_hooks() or _has_mock_credentials() else None


def find_anthropic_probe(call: Any) -> MockProbe | None:
    if _has_mock_credentials() and get_client_backend(call.client) in ("bedrock", "mantle"):
        return partial(_send_dry_run, partial(_send_anthropic, call), [])
    return None


def _has_mock_credentials() -> bool:
    session_type = getattr(sys.modules.get("botocore.session"), "Session", None)
    return is_mock(getattr(session_type, "get_credentials", None))


def _send_anthropic(call: Any) -> Any:
    finish_init(call.client)
    return call.send_with(call.client)


async def _probe_botocore(call: Any, test_file: str) -> Any:
    call.client.meta.events.register_first(_RESPONSE_EVENT, _collect_response, unique_id=_RESPONSES_KEY)
    responses: list[Any] = []
    context = call.request_dict["context"] | {_RESPONSES_KEY: responses}
    is_static = type(get_credentials(call.client)) is sys.modules["botocore.credentials"].Credentials
    if not (is_static or _has_mock_credentials()):
        # Skip signing, which would fetch real credentials.
        context["auth_type"] = "none"
    request_dict = call.request_dict | {"context": context}
    send = partial(call.original, call.client, call.operation, request_dict, context)
    return await _send_dry_run(send, responses, test_file)


def _collect_response(*, response_dict: Any, context: dict[str, Any], **_: Any) -> None:
    if response_dict is not None and _RESPONSES_KEY in context:
        context[_RESPONSES_KEY].append(response_dict)


async def _send_dry_run(send: Callable[[], Any], responses: list[Any], test_file: str) -> Any:
    """Return `None` if the call would reach the network, or fails for a reason other than the test's mock."""
    try:
        with bypass_interception(), Capture(is_dry_run=True):
            return await await_if_needed(send())
    except DryRunStop:
        return None
    except Exception as error:
        # An error from elsewhere, such as a suite-wide ban on credentials, must not hide the miss.
        frames = traceback.walk_tb(error.__traceback__)
        if responses or any(frame.f_code.co_filename == test_file for frame, _ in frames):
            raise
        return None
