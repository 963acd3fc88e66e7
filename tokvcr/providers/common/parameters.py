"""Checks and mappings of generation parameters that every provider has."""

from collections.abc import Collection

# In ascending order. Each model accepts a subset.
EFFORT_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def find_nearest_effort(effort: str, accepted: Collection[str]) -> str | None:
    """Return the highest accepted level that is at most `effort`, else the lowest accepted level."""
    index = EFFORT_LEVELS.index(effort)
    return next((level for level in (*EFFORT_LEVELS[index::-1], *EFFORT_LEVELS) if level in accepted), None)


def describe_effort_change(parameter: str, effort: str, nearest: str | None) -> str:
    if nearest is None:
        return f"{parameter} {effort} dropped: the model has no effort levels"
    is_lower = EFFORT_LEVELS.index(nearest) < EFFORT_LEVELS.index(effort)
    return f"{parameter} {effort} {'lowered' if is_lower else 'raised'} to {nearest}"


def check_output_limit(parameter: str, max_tokens: int | None, model: str, limit: int | None) -> list[str]:
    """Return a message if both values are known, and `max_tokens` exceeds `limit`."""
    if max_tokens and limit and max_tokens > limit:
        return [f"{parameter}={max_tokens:,} exceeds the output limit of {limit:,} for {model}"]
    return []
