"""Reads the backend, location, betas and secrets of an SDK client."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tokvcr.core import query
from tokvcr.core.calls import ClientConfig
from tokvcr.core.request import normalize_betas
from tokvcr.errors import RequestError
from tokvcr.providers.anthropic.sdk import anthropic_compat
from tokvcr.providers.anthropic.sdk.anthropic_compat import SDK

# Subclasses first: the Foundry client is also an `Anthropic`.
_BACKENDS = (
    ("AnthropicBedrockMantle", "mantle"),
    ("AnthropicBedrock", "bedrock"),
    ("AnthropicVertex", "vertex"),
    ("AnthropicFoundry", "foundry"),
    ("Anthropic", "direct"),
    ("BedrockRuntime", "bedrock"),
)
_PLATFORMS = ("AnthropicAWS", "AnthropicGoogleCloud")
AWS_KEY_ATTRIBUTES = ("aws_access_key", "aws_secret_key", "aws_session_token")
_SECRET_ATTRIBUTES = ("api_key", "auth_token", "access_token", "project_id", "workspace_id")
AUTH_HEADERS = ("authorization", "x-api-key", "api-key", "x-amz-security-token", "anthropic-workspace-id")


def collect_secrets(config: ClientConfig) -> set[str]:
    values = [
        getattr(config.client, "__dict__", {}).get(name) for name in _SECRET_ATTRIBUTES + AWS_KEY_ATTRIBUTES
    ]
    headers = {**(config.headers or {}), **(config.call_headers or {})}
    if SDK.is_client(config.client):
        headers = {**SDK.get_custom_headers(config.client), **headers}
    values += [
        str(value).rpartition(" ")[2] for name, value in headers.items() if name.lower() in AUTH_HEADERS
    ]
    return {value for value in (*values, config.project) if isinstance(value, str)}


def get_client_backend(client: object) -> str:
    client_type: type = type(client)
    return _get_type_backend(client_type)


@lru_cache(maxsize=64)
def _get_type_backend(client_type: type) -> str:
    names = anthropic_compat.list_class_names(client_type)
    for name, backend in _BACKENDS:
        if name in names:
            return backend
    raise RequestError(
        f"client must be an anthropic client or boto3's bedrock-runtime client, not a {client_type.__name__}."
    )


def get_client_location(client: Any) -> ClientConfig:
    """Return the settings for building an equivalent client, since `client` may be mocked."""
    names = anthropic_compat.list_class_names(type(client))
    platform = next((name for name in names if name in _PLATFORMS), None)
    return ClientConfig(region=get_region(client), project=vars(client).get("project_id"), platform=platform)


def get_region(client: Any) -> str | None:
    meta = getattr(client, "meta", None)
    region = getattr(client, "aws_region", None) or getattr(
        client, "region", getattr(meta, "region_name", None)
    )
    return region if isinstance(region, str) and "tokvcr" not in region else None


def get_client_betas(client: Any, call_headers: Mapping[str, Any]) -> tuple[str, ...]:
    """In decreasing precedence, `anthropic-beta` comes from the call, the client or its HTTP client."""
    is_anthropic = SDK.is_client(client)
    custom_headers = SDK.get_custom_headers(client) if is_anthropic else {}
    values = []
    if custom_headers or call_headers:
        beta_headers = [
            item
            for item in (*custom_headers.items(), *call_headers.items())
            if item[0].lower() == "anthropic-beta"
        ]
        if len(beta_headers) > 1 and is_anthropic and anthropic_compat.is_header_merging_case_insensitive():
            del beta_headers[:-1]
        values = [value for value in dict(beta_headers).values() if isinstance(value, str)]
    if not values and is_anthropic:
        http_headers = SDK.get_http_client(client).headers
        # The membership test is several times faster than `get_list`.
        values = http_headers.get_list("anthropic-beta") if "anthropic-beta" in http_headers else []
    return normalize_betas(*values) if values else ()


def get_client_query(client: Any, extra_query: Mapping[str, Any]) -> query.Query:
    """Return `CountRequest.query` for a call with `extra_query` on an anthropic `client`."""
    parameters = SDK.get_query_parameters(client, extra_query)
    return query.select_keyed(parameters) if parameters else ()
