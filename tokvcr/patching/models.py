"""Builds the SDKs' pydantic models from cached defaults, several times faster than pydantic does."""

from functools import lru_cache
from typing import Any

_set_attribute = object.__setattr__


def build_model(model_type: Any, fields: dict[str, Any]) -> Any:
    """Return `model_type.construct(**fields)`, whose defaults are shared with other instances.

    `fields` must be declared, need no conversion, and include each required field and mutable default.
    """
    if (defaults := _get_defaults(model_type)) is None:
        return getattr(model_type, "model_construct", model_type.construct)(**fields)
    values, allows_extra = defaults
    model = object.__new__(model_type)
    _set_attribute(model, "__dict__", values | fields)
    _set_attribute(model, "__pydantic_fields_set__", set(fields))
    _set_attribute(model, "__pydantic_extra__", {} if allows_extra else None)
    _set_attribute(model, "__pydantic_private__", None)
    return model


@lru_cache(maxsize=32)
def _get_defaults(model_type: Any) -> tuple[dict[str, Any], bool] | None:
    """Return the default of each field, and whether others are allowed. `None` for an unknown pydantic."""
    if not hasattr(model_type, "model_copy"):
        return None
    model = model_type.model_construct()
    state = model.__getstate__()
    values = dict.fromkeys(model_type.model_fields) | state.pop("__dict__")
    extra = state.pop("__pydantic_extra__", True)
    has_known_state = not extra and state == {"__pydantic_fields_set__": set(), "__pydantic_private__": None}
    return (values, extra is not None) if has_known_state else None
