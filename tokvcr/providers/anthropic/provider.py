"""The `Provider` for Claude models."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import ModuleType

from msgspec.structs import replace

from tokvcr.core.protocols import Backend, Provider, Sender
from tokvcr.core.request import Body, CountRequest, TokenChange
from tokvcr.errors import RequestError
from tokvcr.providers.anthropic import fallback, generations, input_files, parameters, thinking, wire
from tokvcr.providers.anthropic.arguments import parse_arguments
from tokvcr.providers.anthropic.backends import direct
from tokvcr.providers.anthropic.formats import converse, thinking_history
from tokvcr.providers.anthropic.formats.request_format import FORMATS
from tokvcr.providers.anthropic.models import MODELS, is_other_vendor
from tokvcr.providers.anthropic.sdk.client_config import collect_secrets, get_client_backend
from tokvcr.providers.anthropic.services import BACKENDS


class AnthropicProvider(Provider):
    model_family = "Claude"
    client_hint = "an anthropic client or boto3's bedrock-runtime client"
    backends = BACKENDS
    formats = FORMATS
    models = MODELS

    find_unsupported_feature = staticmethod(direct.find_unsupported_feature)
    build_fallback_requests = staticmethod(fallback.build_generation_requests)
    collect_secrets = staticmethod(collect_secrets)
    parse_arguments = staticmethod(parse_arguments)
    parse_request_file = staticmethod(input_files.parse_request_file)
    build_media_arguments = staticmethod(input_files.build_media_arguments)
    adapt_request = staticmethod(thinking.adapt_request)
    find_rejected_parameters = staticmethod(parameters.find_rejected_parameters)

    def match_request(self, url: str, headers: Mapping[str, str]) -> Backend | None:
        return self.backends.get(wire.match_backend(url, headers) or "")

    def match_generation(self, url: str, headers: Mapping[str, str]) -> Backend | None:
        return self.backends.get(generations.match_backend(url, headers) or "")

    def match_client(self, client: object) -> Backend | None:
        try:
            return self.backends[get_client_backend(client)]
        except RequestError:
            return None

    def create_sender(
        self, restore_environment: Callable[[], AbstractContextManager[None]], pool_size: int
    ) -> Sender:
        from tokvcr.providers.anthropic.sdk import sender

        return sender.Sender(restore_environment, pool_size)

    def supports_model(self, model: str, backend: str) -> bool:
        return not is_other_vendor(model) and super().supports_model(model, backend)

    def find_server_state(self, body: Body) -> str | None:
        thread = body.get("thread")
        if not thread or (isinstance(thread, dict) and thread.get("type") == "create"):
            return None
        return "thread, whose earlier turns only the server knows"

    def build_format_1_request(self, prepared: CountRequest, model: str) -> CountRequest:
        # Format 1 added `thinking` even where a tool is forced.
        return thinking_history.enable_thinking(prepared, model)

    def remove_added_options(self, prepared: CountRequest, original: CountRequest) -> CountRequest:
        options = dict(thinking_history.get_options(prepared))
        if "thinking" not in options or "thinking" in thinking_history.get_options(original):
            return prepared
        del options["thinking"]
        return thinking_history.replace_options(prepared, options)

    def prepare_estimate(self, request: CountRequest, model: str) -> CountRequest:
        if converse.is_converse(request.body):
            body = direct.remove_generation_fields(request.body)
            request = replace(request, body=converse.to_messages(body))
        request = super().prepare_estimate(request, model)
        # The estimator reads only the body.
        if betas := _import_estimator().select_prompt_betas(request.body, request.betas):
            return replace(request, body=request.body | {"anthropic_beta": betas})
        return request

    def estimate_parts(self, model: str, body: Body, *, use_tokenizer: bool = True) -> dict[str, int]:
        return self.estimate_known_parts(model, body, use_tokenizer=use_tokenizer, strict=True)[0]

    def estimate_known_parts(
        self, model: str, body: Body, *, use_tokenizer: bool = True, strict: bool = False
    ) -> tuple[dict[str, int], dict[str, int]]:
        tokens, unknown_counts = _import_estimator().estimate_parts(
            model, body, use_ctok=use_tokenizer, strict=strict
        )
        return tokens, unknown_counts

    def get_estimate_method(self, model: str, *, use_tokenizer: bool = True) -> str:
        method: str = _import_estimator().get_method(model, use_ctok=use_tokenizer)
        return method

    def estimate_change(self, model: str, before: Body | None, after: Body) -> TokenChange:
        change: TokenChange = _import_estimator().estimate_change(model, before, after)
        return change


def _import_estimator() -> ModuleType:
    from tokvcr.providers.anthropic import estimator

    return estimator


PROVIDER = AnthropicProvider()
