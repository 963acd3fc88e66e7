"""Vertex AI: the Messages format, sent to a model named `count-tokens`."""

import re

from msgspec.structs import replace

from tokvcr.core.request import ApiError, Body, CountRequest, normalize_betas
from tokvcr.providers.anthropic.backends import direct

API_VERSION = "vertex-2023-10-16"
COUNT_ENDPOINT = "/publishers/anthropic/models/count-tokens"

_REJECTED_BETA_PREFIXES = ("web-search-", "tool-search-tool-")


def parse_body(backend: str, body: Body, betas: tuple[str, ...]) -> CountRequest:
    """`body` is modified in place."""
    body.pop("anthropic_version", None)
    return direct.parse_body(backend, body, normalize_betas(betas, direct.pop_betas(body)))


def prepare_request(request: CountRequest, model: str) -> CountRequest:
    betas = tuple(beta for beta in request.betas if not beta.startswith(_REJECTED_BETA_PREFIXES))
    return direct.prepare_request(replace(request, betas=betas), model)


def reroute_request(request: CountRequest, error: ApiError) -> CountRequest | None:
    """Drop the betas that `error` names. Which ones the count endpoint rejects depends on the model."""
    if error.status != 400 or "beta" not in error.message:
        return direct.reroute_request(request, error)
    named_betas = re.findall(r"[\w-]+", error.message)
    betas = tuple(beta for beta in request.betas if beta not in named_betas)
    return replace(request, betas=betas) if betas != request.betas else direct.reroute_request(request, error)


def parse_location(endpoint: str) -> tuple[str | None, str | None]:
    """Return the project and region in an endpoint's name or URL."""
    match = re.search(r"projects/([^/]+)/locations/([^/]+)", endpoint)
    return (match[1], match[2]) if match else (None, None)
