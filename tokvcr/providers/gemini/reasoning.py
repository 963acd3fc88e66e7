"""Adapts a request's `thinkingConfig` to another model, and finds the parameters that a model rejects."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokvcr.core.request import Body, CountRequest
from tokvcr.models.names import canonicalize_name
from tokvcr.providers.common.parameters import (
    EFFORT_LEVELS,
    check_output_limit,
    describe_effort_change,
    find_nearest_effort,
)
from tokvcr.providers.gemini.models import MODELS, GeminiSpec

_DYNAMIC_BUDGET = -1
# The budgets that Google's OpenAI-compatible endpoint uses for these levels.
_LEVEL_BUDGETS = {"low": 1024, "medium": 8192, "high": 24576}


def adapt_request(
    request: CountRequest, model: str, max_tokens: int | None = None
) -> tuple[CountRequest, list[str]]:
    thinking, note = _adapt_thinking(_get_thinking(request.body), MODELS.find_spec(canonicalize_name(model)))
    if note is None:
        return request, []
    config = _replace_field(request.body["generationConfig"], "thinkingConfig", thinking)
    return replace(request, body=_replace_field(request.body, "generationConfig", config)), [note]


def find_rejected_parameters(
    request: CountRequest,
    model: str,
    generation_options: Body,
    *,
    max_output: int | None,
    previous_model: str | None = None,
) -> list[str]:
    return [
        *check_output_limit("maxOutputTokens", generation_options.get("max_tokens"), model, max_output),
        *_check_thinking(_get_thinking(request.body), model),
    ]


def _check_thinking(thinking: Body, model: str) -> Iterator[str]:
    spec, level, budget = MODELS.find_spec(model), _get_level(thinking), _get_budget(thinking)
    if level and budget is not None:
        yield "thinkingLevel and thinkingBudget cannot both be set"
    elif level and spec.effort_levels is not None and level not in spec.effort_levels:
        levels = ", ".join(spec.effort_levels) or "no thinking level"
        yield f"thinkingLevel={thinking['thinkingLevel']!r} is rejected by {model}, which accepts {levels}"
    elif budget is not None and spec.budget_range and _clamp_budget(budget, spec) != budget:
        low, high = spec.budget_range
        yield f"thinkingBudget={budget:,} is outside the range of {low:,} to {high:,} for {model}"


def _adapt_thinking(thinking: Body, spec: GeminiSpec) -> tuple[Body, str | None]:
    """Return the `thinkingConfig` for the model of `spec`, and a note if it differs from `thinking`."""
    level, budget = _get_level(thinking), _get_budget(thinking)
    if not thinking or spec.effort_levels is None or (level and budget is not None):
        return thinking, None
    if not (spec.effort_levels or spec.budget_range):
        return {}, "thinkingConfig dropped: the model does not think"
    others = {name: thinking[name] for name in thinking if name not in ("thinkingLevel", "thinkingBudget")}

    if spec.budget_range:
        if level:
            new_budget = _clamp_budget(_LEVEL_BUDGETS[find_nearest_effort(level, _LEVEL_BUDGETS) or ""], spec)
            note = f"thinkingLevel {level} changed to thinkingBudget {new_budget:,}"
        elif budget is not None and (new_budget := _clamp_budget(budget, spec)) != budget:
            direction = "lowered" if new_budget < budget else "raised"
            note = f"thinkingBudget {budget:,} {direction} to {new_budget:,}"
        else:
            return thinking, None
        return others | {"thinkingBudget": new_budget}, note

    if budget == _DYNAMIC_BUDGET:
        return others, "thinkingBudget -1 dropped: the model's default is dynamic"
    if budget is not None:
        nearest = find_nearest_effort(_convert_budget(budget), spec.effort_levels) or ""
        note = f"thinkingBudget {budget:,} changed to thinkingLevel {nearest}"
    elif level and level not in spec.effort_levels:
        nearest = find_nearest_effort(level, spec.effort_levels) or ""
        note = describe_effort_change("thinkingLevel", level, nearest)
    else:
        return thinking, None
    return others | {"thinkingLevel": nearest.upper()}, note


def _convert_budget(budget: int) -> str:
    """Return the lowest level whose budget is at least `budget`."""
    levels = (level for level, level_budget in _LEVEL_BUDGETS.items() if budget <= level_budget)
    return next(levels, "high") if budget else "none"


def _clamp_budget(budget: int, spec: GeminiSpec) -> int:
    assert spec.budget_range
    if budget == _DYNAMIC_BUDGET or (budget == 0 and "disabled" in (spec.thinking_modes or ())):
        return budget
    return min(max(budget, spec.budget_range[0]), spec.budget_range[1])


def _get_thinking(body: Body) -> Body:
    match body:
        case {"generationConfig": {"thinkingConfig": dict(thinking)}}:
            return thinking
    return {}


def _get_level(thinking: Body) -> str | None:
    level = str(thinking.get("thinkingLevel") or "").lower()
    return level if level in EFFORT_LEVELS else None


def _get_budget(thinking: Body) -> int | None:
    budget = thinking.get("thinkingBudget")
    return budget if isinstance(budget, int) else None


def _replace_field(fields: Body, name: str, value: Body) -> Body:
    """Return a copy of `fields` with `value` under `name`, or without `name` if `value` is empty."""
    return fields | {name: value} if value else {key: fields[key] for key in fields if key != name}
