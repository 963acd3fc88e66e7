"""The `Provider` for OpenAI's models."""

import base64
from collections.abc import Callable
from contextlib import AbstractContextManager

from tokvcr.core.protocols import Backend, Headers, Provider, Sender
from tokvcr.core.request import Body, CountRequest
from tokvcr.providers.openai import endpoints, input_files, model_ids, reasoning
from tokvcr.providers.openai.arguments import parse_arguments
from tokvcr.providers.openai.backend import BACKENDS, remove_generation_fields
from tokvcr.providers.openai.estimator import ESTIMATOR
from tokvcr.providers.openai.formats import FORMATS
from tokvcr.providers.openai.models import MODELS
from tokvcr.providers.openai.sdk import compat, sender
from tokvcr.providers.openai.server_state import find_server_state


class OpenAIProvider(Provider):
    model_family = "GPT"
    client_hint = "an openai client"
    backends = BACKENDS
    formats = FORMATS
    models = MODELS

    adapt_request = staticmethod(reasoning.adapt_request)
    find_rejected_parameters = staticmethod(reasoning.find_rejected_parameters)
    parse_arguments = staticmethod(parse_arguments)
    collect_secrets = staticmethod(compat.collect_secrets)
    find_server_state = staticmethod(find_server_state)
    parse_request_file = staticmethod(input_files.parse_request_file)
    estimate_known_parts = staticmethod(ESTIMATOR.estimate_known_parts)
    estimate_change = staticmethod(ESTIMATOR.estimate_change)
    get_estimate_method = staticmethod(ESTIMATOR.get_estimate_method)

    def match_request(self, url: str, headers: Headers) -> Backend | None:
        return self.backends.get(endpoints.match_count_backend(url, headers) or "")

    def match_generation(self, url: str, headers: Headers) -> Backend | None:
        return self.backends.get(endpoints.match_generation_backend(url, headers) or "")

    def match_client(self, client: object) -> Backend | None:
        return self.backends[compat.get_client_backend(client)] if compat.SDK.is_client(client) else None

    def create_sender(
        self, restore_environment: Callable[[], AbstractContextManager[None]], pool_size: int
    ) -> Sender:
        return sender.Sender(restore_environment, pool_size)

    def supports_model(self, model: str, backend: str) -> bool:
        # An Azure deployment has any name. Elsewhere, an unknown name is that of a compatible host's model.
        if backend == endpoints.AZURE:
            return not model_ids.is_other_vendor(model)
        return model_ids.is_openai_model(model)

    def build_text_arguments(self, text: str) -> Body:
        return FORMATS["responses"].build_text_body(text)

    def build_media_arguments(self, media_type: str, content: bytes) -> Body:
        url = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
        part = {"type": "input_image", "image_url": url, "detail": "auto"}
        if media_type == "application/pdf":
            part = {"type": "input_file", "filename": "document.pdf", "file_data": url}
        return {"input": [{"role": "user", "content": [part]}]}

    def prepare_estimate(self, request: CountRequest, model: str) -> CountRequest:
        return remove_generation_fields(request)


PROVIDER = OpenAIProvider()
