"""The HTTP encoding of generation requests on each backend."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from tokvcr.core import query
from tokvcr.core.request import Body, CountRequest, normalize_betas
from tokvcr.errors import RequestError
from tokvcr.providers.anthropic import wire
from tokvcr.providers.anthropic.backends import bedrock, direct

BATCH_PATH = f"{direct.GENERATION_PATH}/batches"
# It only selects the batch endpoint.
BATCH_BETA = "message-batches-2024-09-24"

_BEDROCK_PATH = re.compile(
    r"/model/(?P<model>.+)/(?P<operation>converse(?:-stream)?|invoke(?:-with-response-stream)?)/?\Z"
)
_VERTEX_PATH = re.compile(
    r"/publishers/anthropic/models/(?!count-tokens:)(?P<model>[^/]+):(?:rawPredict|streamRawPredict)\Z"
)


def match_backend(url: str, headers: Mapping[str, str]) -> str | None:
    """Return the backend of which `url` is a generation endpoint. `headers` must take lower-case names."""
    path = url.partition("?")[0]
    if _BEDROCK_PATH.search(path):
        return "bedrock"
    if _VERTEX_PATH.search(unquote(path)):
        return "vertex"
    for endpoint in (direct.GENERATION_PATH, BATCH_PATH):
        if path.endswith(endpoint):
            return wire.match_backend(path.removesuffix(endpoint) + direct.COUNT_PATH, headers)
    return None


def read_requests(
    backend: str, url: str, headers: Mapping[str, str], content: bytes | str
) -> list[CountRequest]:
    """Return one request, or one for each entry of a batch."""
    path, body = url.partition("?")[0], wire.parse_json_object(content)
    betas = tuple(beta for beta in normalize_betas(headers.get("anthropic-beta")) if beta != BATCH_BETA)
    if match := _BEDROCK_PATH.search(path):
        read = bedrock.read_converse if match["operation"].startswith("converse") else bedrock.read_invoke
        requests = [read(unquote(match["model"]), body)]
    elif match := _VERTEX_PATH.search(unquote(path)):
        requests = [wire.parse_body(backend, body | {"model": match["model"]}, betas)]
    else:
        bodies = list_batch_bodies(body) if is_batch_endpoint(url) else [body]
        requests = [wire.parse_body(backend, entry, betas) for entry in bodies]
    for request in requests:
        request.query = query.select_keyed(query.parse_query(url))
    return requests


def is_batch_endpoint(url: str) -> bool:
    return url.partition("?")[0].endswith(BATCH_PATH)


def list_batch_bodies(batch: Body) -> list[Body]:
    entries = batch.get("requests")
    if not isinstance(entries, list):
        raise RequestError(f"The batch cannot be counted: requests must be a list, not {entries!r}.")
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("params"), dict):
            raise RequestError(f"The batch cannot be counted: requests[{index}] has no params.")
    return [dict(entry["params"]) for entry in entries]
