"""Looks up providers, backends and request formats. A provider is imported on first use."""

from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import unquote

from tokvcr.config.settings import Settings, describe_unknown_name
from tokvcr.core.caching import PromptCaching
from tokvcr.core.layout import BodyLayout
from tokvcr.core.models import ModelFamily
from tokvcr.core.protocols import Backend, Headers, Provider, RequestFormat
from tokvcr.core.request import Body, CountRequest
from tokvcr.errors import RequestError
from tokvcr.filesystem import use_real_filesystem
from tokvcr.manifests import BACKEND_NAMES, MANIFESTS, ProviderManifest, get_public_backend_name


@cache
def get_provider(backend: str) -> Provider:
    for manifest in MANIFESTS:
        if get_public_backend_name(backend) in manifest.backends:
            return _load_provider(manifest)
    raise RequestError(describe_unknown_name("backend", backend, BACKEND_NAMES))


@cache
def get_vendor(backend: str) -> str | None:
    """Return `None` for an unknown backend. Imports no provider."""
    name = get_public_backend_name(backend)
    return next((manifest.vendor for manifest in MANIFESTS if name in manifest.backends), None)


def list_providers() -> list[Provider]:
    return list(map(_load_provider, MANIFESTS))


def match_model(name: str) -> ModelFamily:
    """`name` is in lower case and has no prefix. Imports only the provider of that model."""
    for manifest in MANIFESTS:
        if name.startswith(manifest.model_prefixes):
            return _load_provider(manifest).models
    return ModelFamily()


def get_backend(name: str) -> Backend:
    return get_provider(name).backends[name]


@cache
def get_format(api: str) -> RequestFormat:
    for manifest in MANIFESTS:
        if api in manifest.apis:
            return _load_provider(manifest).formats[api]
    raise RequestError(f"api={api!r} is not a known request format. Upgrade tokvcr.")


def get_layout(api: str) -> BodyLayout:
    return get_format(api).layout


def get_caching(api: str) -> PromptCaching:
    """Raise `RequestError` if `RequestFormat.caching` is `None`."""
    if caching := get_format(api).caching:
        return caching
    raise RequestError(
        f"The request format {api!r} has no cache breakpoints, so its prompt caching cannot be checked. "
        "Remove the cache assertion."
    )


def match_request(url: str, headers: Headers) -> Backend | None:
    """Return the backend of which `url` is the count endpoint."""
    for manifest in MANIFESTS:
        if any(marker in url for marker in manifest.url_markers) and (
            backend := _load_provider(manifest).match_request(url, headers)
        ):
            return backend
    return None


def match_generation(url: str, headers: Headers) -> Backend | None:
    """Return the backend of which `url` is a generation endpoint, for any vendor's model."""
    path = unquote(url)
    for manifest in MANIFESTS:
        if any(marker in path for marker in manifest.generation_markers) and (
            backend := _load_provider(manifest).match_generation(url, headers)
        ):
            return backend
    return None


def match_client(client: object) -> Backend:
    for manifest in MANIFESTS:
        if backend := _load_provider(manifest).match_client(client):
            return backend
    expected = " or ".join(filter(None, (provider.client_hint for provider in list_providers())))
    raise RequestError(f"client must be {expected}, not a {type(client).__name__}.")


def parse_arguments(settings: Settings, backend: str | None, client: Any, arguments: Body) -> CountRequest:
    """Parse the arguments of `tokens.count` for `client`'s backend, else `backend`, else the default."""
    if backend is not None and backend not in BACKEND_NAMES:
        raise RequestError(describe_unknown_name("backend", str(backend), BACKEND_NAMES))
    name = (backend or settings.backend) if client is None else match_client(client).name
    if backend and backend != get_public_backend_name(name):
        raise RequestError(f"backend is {backend!r}, but the client is for {name}. Leave backend out.")
    return get_provider(name).parse_arguments(settings, name, client, arguments)


@cache
@use_real_filesystem()
def _load_provider(manifest: ProviderManifest) -> Provider:
    provider: Provider = import_module(manifest.module).PROVIDER
    return provider
