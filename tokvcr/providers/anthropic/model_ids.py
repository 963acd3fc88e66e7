"""Formats a model's id for each backend."""

import re

from tokvcr.models.names import canonicalize_name, get_profile_prefix, is_bedrock_id
from tokvcr.providers.anthropic.models import get_claude_spec

_DATE_PATTERN = re.compile(r"[-@](20\d{6})")
_DIRECT_ID_PATTERN = re.compile(r"claude(?!.*-v\d+$)(?:-[a-z0-9]+)+")
_VERTEX_ID_PATTERN = re.compile(r"claude(?:-[a-z0-9]+)+@\w+")


def format_model_id(model: str, backend: str, template: str) -> str:
    """Return the id of `model` on `backend`. `template` is the previous id, whose Bedrock profile is kept."""
    name = canonicalize_name(model)
    if backend == "foundry" or not name.startswith("claude-"):
        return model
    if backend == "mantle":
        return f"anthropic.{name}"

    date, revision = _get_release(model)
    dated = f"{name}-{date}" if date else name
    if backend == "bedrock":
        is_formatted = model.startswith("arn:") or (is_bedrock_id(model) and "/" not in model)
        # A Mantle id resembles a runtime id, but lacks the date and revision.
        if is_formatted and (not revision or f"-{date or 'v'}" in model):
            return model
        profile = get_profile_prefix(model) or get_profile_prefix(template)
        version = f"-v{revision}{':0' if date else ''}" if revision else ""
        return f"{f'{profile}.' if profile else ''}anthropic.{dated}{version}"
    if backend == "vertex":
        if _VERTEX_ID_PATTERN.fullmatch(model):
            return model
        return f"{name}{f'-v{revision}' if revision > 1 else ''}@{date}" if date else name
    return model if _DIRECT_ID_PATTERN.fullmatch(model) else dated


def _get_release(model: str) -> tuple[str | None, int]:
    """Return the date and revision that a cloud id needs; `None` and 0 where it has none."""
    spec = get_claude_spec(model)
    date_match = _DATE_PATTERN.search(model)
    is_undated = spec.tokenizer and not spec.snapshot
    if date_match and date_match[1] != spec.snapshot and not is_undated:
        return date_match[1], 1
    return spec.snapshot, spec.revision or (1 if spec.snapshot else 0)
