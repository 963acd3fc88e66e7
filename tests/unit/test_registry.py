from pathlib import Path

import pytest

from tokvcr.config.settings import Settings
from tokvcr.core import registry
from tokvcr.errors import RequestError
from tokvcr.manifests import MANIFESTS


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest.module)
def test_manifest_matches_its_provider(manifest):
    provider = registry.get_provider(manifest.backends[0])
    names = {*manifest.backends, *manifest.internal_backends}
    assert {registry.get_backend(name).name for name in names} == set(provider.backends) == names
    assert {api: registry.get_format(api) for api in manifest.apis} == provider.formats
    assert {*manifest.gateway_backends, *manifest.us_price_multipliers, *manifest.price_sources} <= names


def test_backend_and_api_names_are_unique_across_providers():
    backends = [name for manifest in MANIFESTS for name in (*manifest.backends, *manifest.internal_backends)]
    apis = [api for manifest in MANIFESTS for api in manifest.apis]
    assert (len(set(backends)), len(set(apis))) == (len(backends), len(apis))


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/messages/count_tokens?beta=true", {}, "direct"),
        ("/v1/messages/count_tokens", {"api-key": "dummy"}, "foundry"),
        ("/v1/messages/count_tokens", {"authorization": "AWS4-x/bedrock-mantle/y"}, "mantle"),
        ("/model/anthropic.claude-opus-5/count-tokens", {}, "bedrock"),
        ("/publishers/anthropic/models/count-tokens%3ArawPredict", {}, "vertex"),
        ("/v1/messages", {}, None),
        ("/other/count_tokens", {}, None),
    ],
)
def test_match_request(path, headers, expected):
    backend = registry.match_request(f"http://127.0.0.1{path}", headers)
    assert (backend and backend.name) == expected


def test_lookup_errors_name_the_value():
    with pytest.raises(RequestError, match=r"bedrok.*Did you mean 'bedrock'"):
        registry.get_backend("bedrok")
    with pytest.raises(RequestError, match="api='other'"):
        registry.get_format("other")
    with pytest.raises(RequestError, match=r"client must be an anthropic client .* not a str"):
        registry.parse_arguments(Settings(Path(), Path()), None, "client", {})
