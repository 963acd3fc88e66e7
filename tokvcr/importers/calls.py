"""Parses and validates one count or generation call of a cassette."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tokvcr.core.calls import ClientConfig
from tokvcr.core.json_types import MAX_BYTES, MAX_DEPTH, has_sorted_keys, matches_content_length
from tokvcr.core.protocols import Backend
from tokvcr.core.registry import get_backend, get_provider, match_generation, match_request
from tokvcr.core.request import CountRequest, CountResponse, normalize_betas
from tokvcr.errors import RequestError
from tokvcr.importers.layouts import HttpMessage
from tokvcr.manifests import GATEWAY_BACKEND_NAMES

_MAX_RESPONSE_BYTES = 2**20
_SCRUBBED_HOST_PART = re.compile(r"<\w+>|%3C\w+%3E|\[\w+\]|\{+\w+\}+", re.IGNORECASE)
_CASSETTER_MASK = b"[FILTERED]"


class ImportOptions(NamedTuple):
    """`backend` and `betas` supply data that the cassettes lack."""

    backend: str | None = None
    betas: tuple[str, ...] = ()
    strict: bool = False
    store_errors: bool = False
    dry_run: bool = False


class RecordedCall(NamedTuple):
    """A count call, or a generation call if `response` has a `usage`."""

    request: CountRequest
    response: CountResponse
    # Credentials and ids from the call's URL and headers, to redact from an error message.
    secrets: set[str]
    betas_assumed: bool


def parse_call(
    http_request: HttpMessage, http_response: HttpMessage, options: ImportOptions
) -> RecordedCall | None:
    """Return `None` for another endpoint or vendor. Raises `ValueError` with the reason to skip the call."""
    url, headers = _replace_host_placeholders(http_request.url), http_request.headers
    count_backend = match_request(url, headers)
    backend, is_generation = count_backend or match_generation(url, headers), count_backend is None
    if backend is None or http_request.method != "POST":
        return None
    if options.backend and backend.name in GATEWAY_BACKEND_NAMES and backend.is_custom_endpoint(url):
        backend = get_backend(options.backend)
    if backend.is_batch_endpoint(url):
        raise ValueError("The response to a batch has no usage.")
    with _explain_errors("request"):
        content = http_request.read_body(MAX_BYTES)
        request = (
            backend.decode_generation(url, headers, content)[0]
            if is_generation
            else backend.decode_request(url, headers, content)
        )
    if not "".join((request.model, *request.betas)).isprintable():
        raise ValueError("The request's model or betas contain an unprintable character.")
    provider = get_provider(backend.name)
    if backend.is_other_vendor_id(request.model) or (
        is_generation and not provider.supports_model(request.model, backend.name)
    ):
        return None
    response = (
        _parse_usage(backend, url, request, http_response)
        if is_generation
        else _parse_response(backend, url, http_response)
    )
    _check_unedited(content, headers.get("content-length", ""))

    betas_lost = backend.may_have_lost_betas(url, headers)
    if betas_lost and options.betas:
        request, betas_lost = replace(request, betas=normalize_betas(request.betas, options.betas)), False
    elif betas_lost and (options.strict or (not is_generation and backend.requires_beta(request, response))):
        raise ValueError("The cassette did not keep the anthropic-beta header. Pass its betas with --beta.")
    elif betas_lost and is_generation:
        request, betas_lost = replace(request, betas_lost=True), False
    if http_request.parsed_body is not None and has_sorted_keys(request.body):
        request = replace(request, key_order_lost=True)
    secrets = provider.collect_secrets(ClientConfig(url=url, headers=headers))
    return RecordedCall(request=request, response=response, secrets=secrets, betas_assumed=betas_lost)


@contextmanager
def _explain_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except RequestError:
        raise
    except RecursionError:
        raise ValueError(f"The {subject} is nested more than {MAX_DEPTH} deep.") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"The {subject} cannot be read: {error}") from None


def _replace_host_placeholders(url: str) -> str:
    """`bedrock-runtime.<AWS_REGION>.amazonaws.com` is still the provider's own host."""
    return re.sub(r"//[^/]*", lambda host: _SCRUBBED_HOST_PART.sub("scrubbed", host[0]), url, count=1)


def _parse_response(backend: Backend, url: str, http_response: HttpMessage) -> CountResponse:
    with _explain_errors("response"):
        response = backend.decode_response(
            url, http_response.status, http_response.headers, http_response.read_body(_MAX_RESPONSE_BYTES)
        )
    if response.api_error and not response.api_error.is_deterministic:
        raise ValueError(f"HTTP {response.api_error.status} is a transient or account error.")
    if not response.api_error and response.input_tokens is None:
        raise ValueError("The response has no count, or has an encoding other than gzip, brotli or zstd.")
    return response


def _parse_usage(
    backend: Backend, url: str, request: CountRequest, http_response: HttpMessage
) -> CountResponse:
    with _explain_errors("response"):
        if http_response.status != 200:
            raise RequestError(f"The response is an HTTP {http_response.status} error, which has no usage.")
        usage = backend.decode_usage(request, http_response.read_body(MAX_BYTES))
    return CountResponse(usage.input, usage=usage, custom_endpoint=backend.is_custom_endpoint(url))


def _check_unedited(content: bytes, content_length: str) -> None:
    """Raise `ValueError` if `content` was edited or filtered after it was sent."""
    if _CASSETTER_MASK in content:
        raise ValueError("Part of the request was replaced with [FILTERED]. Record it again.")
    if not content_length.isdecimal() or int(content_length) == len(content):
        return
    if not matches_content_length(content, int(content_length)):
        raise ValueError("The request was edited: its size is not its content-length. Record it again.")
