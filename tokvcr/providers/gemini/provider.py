"""The `Provider` for Gemini models."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from tokvcr.core import query
from tokvcr.core.calls import ClientConfig
from tokvcr.core.protocols import Backend, Headers, Provider, Sender
from tokvcr.providers.gemini import input_files, reasoning, wire
from tokvcr.providers.gemini.arguments import parse_arguments
from tokvcr.providers.gemini.backends import BACKENDS
from tokvcr.providers.gemini.estimator import ESTIMATOR
from tokvcr.providers.gemini.models import MODELS
from tokvcr.providers.gemini.request_format import API, GeminiFormat, find_server_state
from tokvcr.providers.gemini.sdk import genai_compat as compat
from tokvcr.providers.gemini.sdk import sender

# A tuned model or an endpoint has any name.
_MODEL_PREFIXES = ("gemini", "gemma", "learnlm", "tunedModels/", "endpoints/", "models/")
_AUTH_HEADERS = ("authorization", "x-goog-api-key", "x-goog-user-project")


class GeminiProvider(Provider):
    model_family = "Gemini"
    client_hint = "a google-genai client"
    backends = BACKENDS
    formats = {API: GeminiFormat()}  # noqa: RUF012
    models = MODELS

    adapt_request = staticmethod(reasoning.adapt_request)
    find_rejected_parameters = staticmethod(reasoning.find_rejected_parameters)
    parse_arguments = staticmethod(parse_arguments)
    find_server_state = staticmethod(find_server_state)
    build_media_arguments = staticmethod(input_files.build_media_arguments)
    parse_request_file = staticmethod(input_files.parse_request_file)
    estimate_known_parts = staticmethod(ESTIMATOR.estimate_known_parts)
    estimate_change = staticmethod(ESTIMATOR.estimate_change)

    def match_request(self, url: str, headers: Headers) -> Backend | None:
        endpoint = wire.parse_endpoint(url)
        return self.backends[endpoint.backend] if endpoint and endpoint.method == wire.COUNT_METHOD else None

    def match_generation(self, url: str, headers: Headers) -> Backend | None:
        endpoint = wire.parse_endpoint(url)
        return (
            self.backends[endpoint.backend]
            if endpoint and endpoint.method in wire.GENERATION_METHODS
            else None
        )

    def match_client(self, client: object) -> Backend | None:
        api_client = compat.get_api_client(client)
        return self.backends[compat.get_backend_name(api_client)] if api_client else None

    def supports_model(self, model: str, backend: str) -> bool:
        return model.startswith(_MODEL_PREFIXES)

    def create_sender(
        self, restore_environment: Callable[[], AbstractContextManager[None]], pool_size: int
    ) -> Sender:
        return sender.Sender(restore_environment, pool_size)

    def collect_secrets(self, config: ClientConfig) -> set[str]:
        url, headers = config.url or "", {**(config.headers or {}), **(config.call_headers or {})}
        values = [config.project, url.partition("projects/")[2].partition("/")[0]]
        values += [value for name, value in query.parse_query(url) if name in ("key", "access_token")]
        if api_client := compat.get_api_client(config.client):
            values += compat.list_secrets(api_client)
            headers = {**compat.get_headers(api_client), **headers}
        values += [
            str(value).rpartition(" ")[2] for name, value in headers.items() if name.lower() in _AUTH_HEADERS
        ]
        return {value for value in values if isinstance(value, str) and value}


PROVIDER = GeminiProvider()
