"""Adapts a request's reasoning effort to another model, and finds the parameters that a model rejects."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tokvcr.core.request import Body, CountRequest
from tokvcr.providers.common.parameters import (
    EFFORT_LEVELS,
    check_output_limit,
    describe_effort_change,
    find_nearest_effort,
)
from tokvcr.providers.openai.models import get_openai_spec

# By `CountRequest.api`.
_EFFORT_PARAMETERS = {"responses": "reasoning.effort", "chat": "reasoning_effort"}
_OUTPUT_PARAMETERS = {"responses": "max_output_tokens", "chat": "max_completion_tokens"}


def adapt_request(
    request: CountRequest, model: str, max_tokens: int | None = None
) -> tuple[CountRequest, list[str]]:
    effort, accepted = _get_effort(request), _list_effort_levels(request.api, model)
    if accepted is None or effort not in EFFORT_LEVELS or effort in accepted:
        return request, []
    nearest = find_nearest_effort(effort, accepted)
    field = "reasoning_effort" if request.api == "chat" else "reasoning"
    body = dict(request.body)
    if nearest is None:
        # A model without reasoning takes none of the other reasoning options either.
        del body[field]
    else:
        body[field] = nearest if request.api == "chat" else body[field] | {"effort": nearest}
    return replace(request, body=body), [
        describe_effort_change(_EFFORT_PARAMETERS[request.api], effort, nearest)
    ]


def find_rejected_parameters(
    request: CountRequest,
    model: str,
    generation_options: Body,
    *,
    max_output: int | None,
    previous_model: str | None = None,
) -> list[str]:
    max_tokens = generation_options.get("max_tokens")
    return [
        *check_output_limit(_OUTPUT_PARAMETERS[request.api], max_tokens, model, max_output),
        *_check_reasoning(request, model, generation_options),
    ]


def _check_reasoning(request: CountRequest, model: str, generation_options: Body) -> Iterator[str]:
    effort, accepted = _get_effort(request), _list_effort_levels(request.api, model)
    if accepted is None:
        return
    if effort is not None and effort not in accepted:
        levels = ", ".join(accepted) or "no effort level"
        yield f"{_EFFORT_PARAMETERS[request.api]}={effort!r} is rejected by {model}, which accepts {levels}"
    elif accepted and (effort or get_openai_spec(model).default_effort) != "none":
        for name in ("temperature", "top_p"):
            if (value := generation_options.get(name)) not in (None, 1):
                yield f"{name}={value!r} is rejected by {model} with reasoning on"


def _get_effort(request: CountRequest) -> Any:
    if request.api == "chat":
        return request.body.get("reasoning_effort")
    reasoning = request.body.get("reasoning")
    return reasoning.get("effort") if isinstance(reasoning, dict) else None


def _list_effort_levels(api: str, model: str) -> tuple[str, ...] | None:
    """Return `None` if they are not known. Chat Completions rejects `max` on every model."""
    levels = get_openai_spec(model).effort_levels
    return levels and tuple(level for level in levels if (api, level) != ("chat", "max"))
