"""Sends a count with google-genai, and decodes the result."""

import json
import sys
from typing import Any, NamedTuple

from tokvcr.core.calls import await_if_needed
from tokvcr.core.request import CountResponse
from tokvcr.patching.mock_detection import check_httpx_response, check_raw_response
from tokvcr.providers.gemini import wire
from tokvcr.providers.gemini.sdk import genai_compat as compat


class SuccessfulResponse(NamedTuple):
    # An httpx, requests or aiohttp response.
    response: Any
    content: bytes


async def send_count(
    api_client: Any, http_request: Any, http_options: Any, *, is_async: bool
) -> SuccessfulResponse:
    """Raise what the SDK does."""
    response = await compat.open_response(api_client, http_request, http_options, is_async=is_async)
    read = getattr(response, "aread" if is_async else "read", None) or getattr(response, "read", None)
    return SuccessfulResponse(response, await await_if_needed(read()) if read else response.content)


def decode_outcome(url: str, outcome: Any) -> CountResponse | None:
    """`outcome` is what `send_count` returned or raised. Return `None` if the service did not respond."""
    if isinstance(outcome, SuccessfulResponse):
        decoded = wire.decode_response(url, 200, outcome.content)
    elif isinstance(outcome, sys.modules[f"{compat.PACKAGE}.errors"].APIError):
        decoded = wire.decode_response(url, outcome.code, json.dumps(outcome.details))
    else:
        return None
    if hasattr(outcome.response, "extensions"):
        check_httpx_response(outcome.response)
    else:
        check_raw_response(getattr(outcome.response, "raw", outcome.response))
    return decoded
