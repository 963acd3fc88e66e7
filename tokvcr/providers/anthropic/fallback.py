"""Builds the one-token generation request whose `usage` replaces a count that the endpoint rejects."""

from msgspec.structs import replace

from tokvcr.config.settings import Settings
from tokvcr.core.request import CountRequest
from tokvcr.models.names import get_profile_prefix, is_bedrock_id
from tokvcr.providers.anthropic.backends import direct
from tokvcr.providers.anthropic.formats import converse
from tokvcr.providers.anthropic.formats.thinking_history import enable_thinking
from tokvcr.providers.anthropic.model_ids import format_model_id
from tokvcr.providers.anthropic.models import parse_claude_version
from tokvcr.providers.anthropic.thinking import adapt_thinking

FALLBACK_MODEL = "claude-haiku-4-5"
_FIRST_PROFILE_ONLY_VERSION = (4, 0)


def build_generation_requests(
    prepared: CountRequest, original: CountRequest, fallback: bool | str, settings: Settings
) -> tuple[CountRequest, CountRequest]:
    """Return the request to send, and the one under which a format 1 fixture has the same count."""
    backend = prepared.backend
    name = fallback if isinstance(fallback, str) else FALLBACK_MODEL
    model_id = format_1_id = name
    if backend != "foundry":
        name = settings.resolve_model(name)
        model_id = format_1_id = format_model_id(name, backend, original.model)
    model = settings.resolve_model(model_id)
    needs_profile = (parse_claude_version(model) or (0, 0)) >= _FIRST_PROFILE_ONLY_VERSION
    if (
        backend == "bedrock"
        and needs_profile
        and not is_bedrock_id(name)
        and not get_profile_prefix(model_id)
    ):
        # The region is outside the key, so only the global profile gives one key on every machine.
        model_id = f"{get_profile_prefix(settings.resolve_model(original.model)) or 'global'}.{model_id}"

    body = converse.to_messages(prepared.body) if prepared.api == "converse" else prepared.body
    # A thinking budget is billed as output, so only a history with thinking blocks gets one.
    body = {field: value for field, value in body.items() if field != "thinking"}
    # Generation needs the betas that counting rejects.
    request = direct.prepare_request(
        replace(prepared, model=model_id, body=body, betas=original.betas, api="generation"), model
    )
    format_1_request = replace(enable_thinking(request, model), model=format_1_id)
    return _limit_output(request, model), _limit_output(format_1_request, model)


def _limit_output(request: CountRequest, model: str) -> CountRequest:
    body, _ = adapt_thinking(request.body, model)
    return replace(request, body=body | {"max_tokens": direct.get_thinking_budget(body) + 1})
