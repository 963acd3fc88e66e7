"""Reports the `raw_predict` generation calls of aiplatform's clients, on every transport."""

import base64
from functools import partial
from typing import Any

from tokvcr.core.calls import ClientConfig
from tokvcr.integrations.generations import Generation, UntrackedError, check_messages
from tokvcr.manifests import OTHER_VENDOR_REASON
from tokvcr.patching.aiplatform import get_field
from tokvcr.patching.capture import normalize_headers
from tokvcr.providers.anthropic import generations, wire
from tokvcr.providers.anthropic.backends import vertex
from tokvcr.providers.anthropic.sdk import verification


def read_generation(generation: Generation, message: Any, kwargs: dict[str, Any]) -> None:
    endpoint = str(get_field(message, "endpoint"))
    url = f"{endpoint.removesuffix(':rawPredict').removesuffix(':streamRawPredict')}:rawPredict"
    if generations.match_backend(url, {}):
        _read_request(generation, url, get_field(message, "http_body"), kwargs.get("metadata", ()))
    elif "/publishers/" in url and vertex.COUNT_ENDPOINT not in url:
        generation.mark_untracked(OTHER_VENDOR_REASON)


def _read_request(generation: Generation, url: str, http_body: Any, metadata: Any) -> None:
    if iter(metadata) is metadata:
        raise UntrackedError("tokens.watch() cannot count a call whose metadata is an iterator. Pass a list.")
    content = get_field(http_body, "data") or b""
    (request,) = generations.read_requests("vertex", url, normalize_headers(metadata), content)
    check_messages(request)
    project, region = vertex.parse_location(url)
    generation.add_request(
        request, ClientConfig(region=region, project=project), request.body.get("max_tokens")
    )
    generation.list_differences = partial(_list_differences, content)


def _list_differences(content: bytes, sent_content: bytes) -> list[str]:
    # The REST transport wraps the body.
    if isinstance(wrapped := wire.parse_json_object(sent_content).get("httpBody"), dict):
        sent_content = base64.b64decode(wrapped.get("data", ""))
    return verification.list_body_differences(wire.parse_json_object(content), sent_content)
