"""Generation parameters that a model rejects. The count endpoint does not take them, so it cannot check."""

from collections.abc import Iterator
from typing import Any

from tokvcr.core.request import Body, CountRequest
from tokvcr.models.names import canonicalize_name
from tokvcr.providers.anthropic.formats.thinking_history import get_options
from tokvcr.providers.anthropic.models import get_claude_spec, parse_claude_version
from tokvcr.providers.common.parameters import check_output_limit

_SAMPLING_REMOVED_IN = (4, 7)
_PREFILL_REMOVED_IN = (4, 6)
_INFERENCE_GEO_ADDED_IN = (4, 6)
_EXCLUSIVE_SAMPLING_FROM = (4, 5)


def _check_parameters(
    model: str, parameters: dict[str, Any], betas: tuple[str, ...], max_output: int | None
) -> Iterator[str]:
    """`parameters` have their Messages API names. `max_output` is `None` if it is not known."""
    name, version, max_tokens = (
        canonicalize_name(model),
        parse_claude_version(model),
        parameters.get("max_tokens"),
    )
    has_output_beta = any(beta.startswith("output-") for beta in betas)
    if not has_output_beta:
        yield from check_output_limit("max_tokens", max_tokens, name, max_output)
    if not name.startswith("claude-"):
        return
    thinking = parameters.get("thinking") or {}
    budget = thinking.get("budget_tokens")
    is_interleaved = any(beta.startswith("interleaved-thinking-") for beta in betas)
    if max_tokens and isinstance(budget, int) and budget >= max_tokens and not is_interleaved:
        yield f"thinking.budget_tokens={budget:,} must be less than max_tokens={max_tokens:,}"

    if get_claude_spec(model).tokenizer == "newer" or (version and version >= _SAMPLING_REMOVED_IN):
        yield from (
            f"{parameter} is rejected by {name}" for parameter in _find_sampling_parameters(parameters, 0.99)
        )
    elif thinking.get("type") in ("enabled", "adaptive"):
        yield from (
            f"{parameter} is rejected with thinking on"
            for parameter in _find_sampling_parameters(parameters, 0.95)
        )
    elif version and version >= _EXCLUSIVE_SAMPLING_FROM and {"temperature", "top_p"} <= parameters.keys():
        yield f"temperature and top_p cannot both be set for {name}"

    choice = (parameters.get("tool_choice") or {}).get("type")
    if choice in ("any", "tool") and get_claude_spec(model).rejects_forced_tool_choice:
        yield f"tool_choice of type {choice!r} is rejected by {name}"
    if "inference_geo" in parameters and version and version < _INFERENCE_GEO_ADDED_IN:
        yield f"inference_geo={parameters['inference_geo']!r} is rejected by {name}"


def _is_prefill_rejected(model: str) -> bool:
    """Return whether `model` rejects a request whose last message is the assistant's."""
    return (
        get_claude_spec(model).tokenizer == "newer"
        or (parse_claude_version(model) or (0, 0)) >= _PREFILL_REMOVED_IN
    )


def _find_sampling_parameters(parameters: dict[str, Any], min_top_p: float) -> Iterator[str]:
    """Yield those with a non-default value, as `name=value`."""
    if parameters.get("temperature", 1) != 1:
        yield f"temperature={parameters['temperature']!r}"
    if isinstance(top_p := parameters.get("top_p"), int | float) and top_p < min_top_p:
        yield f"top_p={top_p!r}"
    if "top_k" in parameters:
        yield f"top_k={parameters['top_k']!r}"


def find_rejected_parameters(
    request: CountRequest,
    model: str,
    generation_options: Body,
    *,
    max_output: int | None,
    previous_model: str | None = None,
) -> list[str]:
    parameters = get_options(request) | {"max_tokens": None} | generation_options
    for choice_type in (request.body.get("toolConfig") or {}).get("toolChoice") or ():
        parameters["tool_choice"] = {"type": choice_type}
    messages = list(_check_parameters(model, parameters, request.betas, max_output))
    # A count may also be of a finished conversation, so only an upgrade makes a prefill an error.
    if (
        previous_model is not None
        and request.body["messages"][-1].get("role") == "assistant"
        and _is_prefill_rejected(model)
        and not _is_prefill_rejected(previous_model)
    ):
        messages.append(f"messages ends with an assistant prefill, which is rejected by {model}")
    return messages
