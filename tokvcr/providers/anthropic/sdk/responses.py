"""Decodes what each SDK returned or raised. `None` means that the service did not respond."""

from typing import Any

from tokvcr.core.request import ApiError, CountResponse
from tokvcr.integrations.stainless_calls import get_http_response
from tokvcr.patching import aiplatform
from tokvcr.providers.anthropic import wire


def decode_anthropic_result(outcome: Any) -> CountResponse | None:
    """`outcome` is a raw response, an HTTP response or an exception."""
    if (response := get_http_response(outcome)) is None:
        return None
    url = str(response.request.url)
    return wire.decode_response(url, response.status_code, response.headers, response.content)


def decode_botocore_result(url: str, parsed: dict[str, Any]) -> CountResponse:
    if error := parsed.get("Error"):
        status = parsed["ResponseMetadata"]["HTTPStatusCode"]
        api_error = ApiError(status, error.get("Code") or "", error.get("Message") or "")
        return CountResponse(api_error=api_error, custom_endpoint=wire.is_custom_endpoint(url))
    if models := parsed.get("models"):
        return CountResponse(resolves_to=models[0]["modelArn"], custom_endpoint=wire.is_custom_endpoint(url))
    if "body" in parsed:
        return wire.decode_response(url, 200, {}, parsed["body"].read())
    return wire.build_count_response(url, parsed.get("inputTokens"), {})


def decode_aiplatform_result(client: Any, outcome: Any) -> CountResponse | None:
    host = aiplatform.get_host(client.transport)
    if hasattr(outcome, "data"):
        return wire.decode_response(host, 200, {}, outcome.data)
    if (api_error := aiplatform.parse_error(outcome)) is None:
        return None
    return CountResponse(api_error=api_error, custom_endpoint=wire.is_custom_endpoint(host))
